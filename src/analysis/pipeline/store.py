"""Names each job after all that decides its output, so that every run shares whatever is unchanged."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from analysis.pipeline.jobs.estimators import CompileEngine, FitEstimator
from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from analysis.pipeline.jobs.step_times import FitStepTime, SampleKernels
from analysis.pipeline.jobs.sweeps import MatchLoad, Run, Sweep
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

_BATCH = (
    40  # whole traces a job: its start then costs little, and a large machine still has work for every core
)


class Store:
    """The jobs planned so far, by output."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self._fits: dict[bytes, tuple[str, str]] = {}
        self._traces: dict[tuple[TraceConfig, int, bool], str] = {}
        self._points: dict[bytes, str] = {}

    def add(self, job: Job) -> str:
        """Plan `job`, unless one with its output is planned already, and return that output."""
        return self.jobs.setdefault(job.output, job).output

    def scenario(self, config: Config) -> Scenario:
        """Plan the trace, the profile and the fits that `config` needs."""
        system = msgspec.json.encode(config.changed({"trace": None, "policy": None, "seed": None}))
        if system not in self._fits:
            self._fits[system] = self._plan_fits(config)
        workload = config.trace, config.seed, config.load.needs_times
        if workload not in self._traces:
            output = output_path(MakeTrace, config.trace.name, _trace_key(*workload))
            self._traces[workload] = self.add(MakeTrace(*workload, output=output))
        return Scenario(config, self._traces[workload], *self._fits[system])

    def matched_points(self, wanted: list[tuple[str, Config]], rate: float, first_seed: int) -> list[str]:
        """Plan a search for each labelled config under FCFS, and return the file that will hold its point.

        Configs of one label that differ only in their trace share a job. A later seed starts from the first's point.
        """
        batches: dict[tuple[str, bytes], dict[str, Config]] = defaultdict(dict)
        firsts = [(label, config.changed({"seed": first_seed})) for label, config in wanted]
        for label, config in [*firsts, *wanted]:
            if _point_key(config, rate) not in self._points:
                others = config.changed({"trace.name": None})
                batches[label, msgspec.json.encode(others)][config.trace.name] = config
        for (label, _), by_trace in batches.items():
            configs = list(by_trace.values())
            near = [self._points.get(_point_key(c.changed({"seed": first_seed}), rate)) for c in configs]
            key = (list(map(self.scenario, configs)), near, rate)
            output = self.add(MatchLoad(*key, output=output_path(MatchLoad, label, key)))
            self._points |= {_point_key(config, rate): output for config in configs}
        return [self._points[_point_key(config, rate)] for _, config in wanted]

    def sweep(self, runs: list[tuple[str, Run, bool]], folders: dict[tuple[str, bool], str]) -> list[str]:
        """Plan jobs for runs, each given with its job's label and whether it keeps its requests. Returns their folders.

        `folders` holds the runs that earlier jobs have, which are not planned again, and gains the new ones.
        """
        code = Sweep.code()
        names = [f"{safe_name(run.scenario.config.policy.name)}-{digest(run, code)}" for _, run, _ in runs]
        keeping = {name for name, (_, _, keep) in zip(names, runs, strict=True) if keep}
        batches: dict[str, dict[str, Run]] = defaultdict(dict)
        for name, (label, run, _) in zip(names, runs, strict=True):
            if (name, name in keeping) not in folders:
                batches[label][name] = run
        for label, batch in batches.items():
            # In this order a job loads each trace once.
            order = sorted(
                batch, key=lambda name: (batch[name].scenario.config.seed, batch[name].scenario.trace)
            )
            traces = sum(run.scenario.config.trace.fraction for run in batch.values())
            for part in np.array_split(order, math.ceil(traces / _BATCH)):
                own = {name: batch[name] for name in part.tolist()}
                kept = [name for name in own if name in keeping]
                output = self.add(Sweep(own, kept, output=output_path(Sweep, label, (list(own), kept))))
                folders |= {(name, True): f"{output}/{name}" for name in kept}
                folders |= {(name, False): f"{output}/{name}" for name in own}
        return [folders[name, name in keeping] for name in names]

    def _plan_fits(self, config: Config) -> tuple[str, str]:
        model, profile = config.model.name, None
        for each in (config, config.prefiller()) if config.cluster.prefill_instances else (config,):
            # This fails if the weights do not fit.
            footprint.hbm_tokens(each.model, each.hardware, each.served_engine)
        key = step_time_key(config)
        if config.hardware.profile:
            profile = str(Path(config.hardware.profile).expanduser())
        elif config.hardware.system:
            profile = self.add(SampleKernels(config, output=output_path(SampleKernels, model, key)))
        step_time = self.add(FitStepTime(config, profile, output=output_path(FitStepTime, model, key)))
        engine = self.add(CompileEngine(output=output_path(CompileEngine, "engine", None)))
        output = output_path(FitEstimator, model, (estimator_key(config), step_time))
        estimator = self.add(FitEstimator(config, step_time, engine, output=output))
        return step_time, estimator


def _point_key(config: Config, rate: float) -> bytes:
    return msgspec.json.encode((config, rate))


def output_path(kind: type[Job], label: str, key: object) -> str:
    """Return where a job of this kind writes. `key` must hold all that decides its output, apart from its code."""
    return str(STORE / kind.stage / f"{safe_name(label)}-{digest(key, kind.code())}{kind.suffix}")


@cache
def _trace_key(trace: TraceConfig, seed: int, needs_times: bool) -> str:
    check_keys(trace)  # fails now, and not in the job
    checksums = [checksum(file) for file in source_files(trace)]
    return digest(trace, seed, needs_times, checksums, np.__version__)
