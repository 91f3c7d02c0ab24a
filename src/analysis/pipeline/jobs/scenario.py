"""All that one simulation reads."""

from functools import lru_cache
from pathlib import Path

import msgspec

from cascade.config.schema import Config
from cascade.files import read_json
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.traces.store import load_trace
from cascade.traces.trace import Trace
from profiling import systems
from profiling.estimator_fit import EstimatorFit


class Scenario(msgspec.Struct, frozen=True):
    """A simulation's settings, and the paths of its trace and its fits in the store."""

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
        system = systems.assemble(self.config, step_time, fit)
        return systems.with_prefiller(self.config, system), _last_trace(Path(self.trace))


_last_trace = lru_cache(maxsize=1)(load_trace)
