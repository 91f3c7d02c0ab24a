"""Names each job after all that decides its output, so that every run shares whatever is unchanged."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from analysis.pipeline.jobs import (
    CompileEngine,
    FitEstimator,
    FitStepTime,
    Job,
    MakeTrace,
    SampleKernels,
    Setting,
)
from analysis.pipeline.sweeps import Run, Sweep
from cascade.config.schema import Config, TraceConfig
from cascade.files import digest, source_digest
from cascade.sim.jit import engine_digest
from cascade.traces.cache import checksum
from cascade.traces.workloads import source_files
from profiling import footprint
from profiling.step_times import step_time_key
from profiling.systems import estimator_key

RESULTS = Path("results")
STORE = RESULTS / "_store"

# The engine and the policies are covered by the estimator's name, which is part of every setting.
_SIMULATION_CODE = (
    "cascade/simulation",
    "cascade/results",
    "cascade/planning/search",
    "analysis/pipeline/sweeps",
)


class Store:
    """The jobs planned so far, by output."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.code = source_digest(*_SIMULATION_CODE)
        self._folders: dict[str, str] = {}  # of the simulations planned so far, by name

    def add(self, job: Job) -> str:
        return self.jobs.setdefault(job.output, job).output

    def path(self, stage: str, label: str, key: object, suffix: str = ".json") -> str:
        return str(STORE / stage / f"{safe_name(label)}-{digest(key)}{suffix}")

    def setting(self, config: Config) -> Setting:
        """Plan the trace, the profile and the fits that `config` needs."""
        model, profile = config.model.name, None
        footprint.hbm_tokens(config.model, config.hardware)  # fails now if the weights do not fit
        key = step_time_key(config)
        if config.hardware.profile:
            profile = str(Path(config.hardware.profile).expanduser())
        elif config.hardware.system:
            profile = self.add(SampleKernels(config, output=self.path("profiles", model, key)))
        step_time = self.add(FitStepTime(config, profile, output=self.path("step_times", model, key)))
        engine = self.add(CompileEngine(config, output=self.path("engines", "engine", engine_digest())))
        estimator = FitEstimator(
            config, step_time, engine, output=self.path("estimators", model, estimator_key(config))
        )
        key = _trace_key(config.trace, config.seed)
        trace = MakeTrace(
            config.trace, config.seed, output=self.path("traces", config.trace.name, key, ".npz")
        )
        return Setting(config, self.add(trace), step_time, self.add(estimator))

    def sweep(self, runs: list[tuple[str, Run]], *, keep_requests: bool = False) -> list[str]:
        """Plan a job for each label, of the runs that no earlier job has. Returns every run's folder."""
        names = [f"{safe_name(run.setting.config.policy.name)}-{digest(run, self.code)}" for _, run in runs]
        batches: dict[str, dict[str, Run]] = defaultdict(dict)
        for name, (label, run) in zip(names, runs, strict=True):
            if name not in self._folders:
                batches[label][name] = run
        for label, batch in batches.items():
            output = self.path("sweeps", label, (list(batch), keep_requests), "")
            self.add(Sweep(batch, keep_requests, output=output))
            self._folders |= {name: f"{output}/{name}" for name in batch}
        return [self._folders[name] for name in names]


def safe_name(name: str) -> str:
    """Fit for a file name and a shell command."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]


@cache
def _trace_key(trace: TraceConfig, seed: int) -> str:
    checksums = [checksum(file) for file in source_files(trace)]
    return digest(trace, seed, checksums, source_digest("cascade/traces"), np.__version__)
