"""The jobs that compile the engine, and fit the TTFT estimator on it."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job
from cascade.config.schema import Config
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.sim import native
from cascade.sim.step_time import StepTime
from profiling import systems


class CompileEngine(Job, frozen=True):
    """Compiles the engine into the cache, beside the first jobs. Its output only says that it is done."""

    stage = "engines"

    def run(self) -> None:
        native.load()
        write_json(Path(self.output), {"format_version": FORMAT_VERSION})


class FitEstimator(Job, frozen=True):
    stage = "estimators"

    config: Config
    step_time: str
    engine: str

    def inputs(self) -> list[str]:
        return [self.step_time, self.engine]

    def run(self) -> None:
        step_time = read_json(Path(self.step_time), StepTime)
        write_json(Path(self.output), systems.calibrate(self.config, step_time))
