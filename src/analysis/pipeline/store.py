"""Names each job after all that decides its output, so that every run shares whatever is unchanged."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from analysis.pipeline.jobs.estimators import CompileEngine, FitEstimator
from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from analysis.pipeline.jobs.step_times import FitStepTime, SampleKernels
from analysis.pipeline.jobs.sweeps import Run, Sweep
from analysis.pipeline.jobs.traces import MakeTrace
from analysis.pipeline.paths import STORE, safe_name
from cascade.config.schema import Config, TraceConfig
from cascade.files import digest
from cascade.traces.cache import checksum
from cascade.traces.synthetic import check_keys
from cascade.traces.workloads import source_files
from profiling import footprint
from profiling.step_times import step_time_key
from profiling.systems import estimator_key


class Store:
    """The jobs planned so far, by output."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self._folders: dict[str, str] = {}  # of the simulations planned so far, by name

    def add(self, job: Job) -> str:
        """Plan `job`, unless one with its output is planned already, and return that output."""
        return self.jobs.setdefault(job.output, job).output

    def scenario(self, config: Config) -> Scenario:
        """Plan the trace, the profile and the fits that `config` needs."""
        model, profile = config.model.name, None
        footprint.hbm_tokens(config.model, config.hardware, config.engine)  # fails if the weights do not fit
        key = step_time_key(config)
        if config.hardware.profile:
            profile = str(Path(config.hardware.profile).expanduser())
        elif config.hardware.system:
            profile = self.add(SampleKernels(config, output=output_path(SampleKernels, model, key)))
        step_time = self.add(FitStepTime(config, profile, output=output_path(FitStepTime, model, key)))
        engine = self.add(CompileEngine(output=output_path(CompileEngine, "engine", None)))
        output = output_path(FitEstimator, model, (estimator_key(config), step_time))
        estimator = self.add(FitEstimator(config, step_time, engine, output=output))
        workload = config.trace, config.seed, config.load.needs_times
        output = output_path(MakeTrace, config.trace.name, _trace_key(*workload))
        trace = self.add(MakeTrace(*workload, output=output))
        return Scenario(config, trace, step_time, estimator)

    def sweep(self, runs: list[tuple[str, Run]], *, keep_requests: bool = False) -> list[str]:
        """Plan a job for each label, of the runs that no earlier job has. Returns every run's folder."""
        names = [
            f"{safe_name(run.scenario.config.policy.name)}-{digest(run, Sweep.code())}" for _, run in runs
        ]
        batches: dict[str, dict[str, Run]] = defaultdict(dict)
        for name, (label, run) in zip(names, runs, strict=True):
            if name not in self._folders:
                batches[label][name] = run
        for label, batch in batches.items():
            output = output_path(Sweep, label, (list(batch), keep_requests))
            self.add(Sweep(batch, keep_requests, output=output))
            self._folders |= {name: f"{output}/{name}" for name in batch}
        return [self._folders[name] for name in names]


def output_path(kind: type[Job], label: str, key: object) -> str:
    """Return where a job of this kind writes. `key` must hold all that decides its output, apart from its code."""
    return str(STORE / kind.stage / f"{safe_name(label)}-{digest(key, kind.code())}{kind.suffix}")


@cache
def _trace_key(trace: TraceConfig, seed: int, needs_times: bool) -> str:
    check_keys(trace)  # fails now, and not in the job
    checksums = [checksum(file) for file in source_files(trace)]
    return digest(trace, seed, needs_times, checksums, np.__version__)
