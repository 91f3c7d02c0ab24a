"""The jobs that prepare a simulation's inputs: traces, profiles and fits."""

from functools import lru_cache
from pathlib import Path

import msgspec

from cascade.config.schema import Config, TraceConfig
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.sim.build import build
from cascade.sim.run import compiled_advance
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.traces.store import load_trace, save_trace
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload
from profiling import systems
from profiling.estimator_fit import EstimatorFit
from profiling.profile import Profile
from profiling.step_times import linear_step_time


class Job(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """One process of the pipeline. It is stored as JSON, and holds all that it needs.

    Slow imports go inside `run`, since planning imports every job.
    """

    output: str
    format_version: int = FORMAT_VERSION

    def inputs(self) -> list[str]:
        return []

    def run(self) -> None:
        raise NotImplementedError


class MakeTrace(Job, frozen=True):
    trace: TraceConfig
    seed: int

    def run(self) -> None:
        trace = load_workload(self.trace, self.seed)
        print(*trace.notes, sep="\n")
        save_trace(trace, Path(self.output))


class SampleKernels(Job, frozen=True):
    config: Config

    def run(self) -> None:
        from profiling.kernels import sample_kernels

        profile = sample_kernels(self.config.model, self.config.hardware, self.config.fit.seed)
        write_json(Path(self.output), profile)


class FitStepTime(Job, frozen=True):
    config: Config
    profile: str | None  # linear hardware has none

    def inputs(self) -> list[str]:
        return [self.profile] if self.profile else []

    def run(self) -> None:
        from profiling.step_fit import fit_step_time

        if self.profile:
            step_time = fit_step_time(read_json(Path(self.profile), Profile))
        else:
            step_time = linear_step_time(self.config.hardware)
        write_json(Path(self.output), step_time)


class CompileEngine(Job, frozen=True):
    """It needs no other job, so it runs beside the first ones. Its output only says that it is done."""

    config: Config

    def run(self) -> None:
        from cascade.traces.standin import calibration_trace

        trace = calibration_trace(self.config.fit.seed)
        system = systems.assemble(self.config, StepTime(source="", knots_tokens=(0, 1), base_ms=(1, 1)))
        compiled_advance(build(self.config, system, trace, trace.arrival_s, 1.0))
        write_json(Path(self.output), {"format_version": FORMAT_VERSION})


class FitEstimator(Job, frozen=True):
    config: Config
    step_time: str
    engine: str

    def inputs(self) -> list[str]:
        return [self.step_time, self.engine]

    def run(self) -> None:
        step_time = read_json(Path(self.step_time), StepTime)
        write_json(Path(self.output), systems.calibrate(self.config, step_time))


class Setting(msgspec.Struct, frozen=True):
    """A simulation's settings, and the outputs of the jobs above that it reads."""

    config: Config
    trace: str
    step_time: str
    estimator: str

    def files(self) -> list[str]:
        return [self.trace, self.step_time, self.estimator]

    def load(self) -> tuple[System, Trace]:
        step_time, fit = (
            read_json(Path(self.step_time), StepTime),
            read_json(Path(self.estimator), EstimatorFit),
        )
        return systems.assemble(self.config, step_time, fit), _last_trace(Path(self.trace))


_last_trace = lru_cache(maxsize=1)(load_trace)
