"""The measured models, an instance each, and what is fitted to them."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from cascade.config.schema import LONE_INSTANCE, Config
from cascade.errors import InputError
from cascade.router.features import bucket_of, language_of
from cascade.router.fitted import Fitted
from cascade.sim.system import System
from profiling.accuracy.fit import fit_laar
from profiling.accuracy.lookups import Query
from profiling.accuracy.outcomes import PROFILE_FILE, Measurement, read_measurements
from profiling.profile import read_profile
from profiling.systems import load_system


class Model(NamedTuple):
    name: str
    measurement: Measurement
    config: Config
    system: System
    decode_s: float  # from first token to last, as a mean of the fit split's timed queries


class Fleet(NamedTuple):
    models: list[Model]
    fitted: Fitted

    def held_out(self) -> list[Query]:
        return [outcome.query() for outcome in self.models[0].measurement.of("evaluation")]

    def can_solve(self, query: Query) -> bool:
        return any(model.measurement.outcomes[query].correct for model in self.models)

    def expect(self, query: Query) -> tuple[int, list[float]]:
        """Return what LAAR expects from the text alone: its tokens T(x), and each model's chance of success Q(m, x)."""
        prompt = query.prompt()
        language, bucket = language_of(prompt), bucket_of(len(prompt), self.fitted.bucket_chars)
        successes = [self.fitted.models[model.name].success(language, bucket) for model in self.models]
        return self.fitted.bucket_tokens[bucket], successes


def load_fleet(folder: Path, base: Config) -> Fleet:
    measurements = read_measurements(folder)
    fitted = fit_laar(measurements)
    fleet = Fleet([_model(name, each, base) for name, each in measurements.items()], fitted)
    if not fleet.held_out():
        raise InputError(f"the models in {folder} share no query of the evaluation split")
    return fleet


def _model(name: str, measurement: Measurement, base: Config) -> Model:
    file = measurement.folder / PROFILE_FILE
    if not file.exists():
        raise InputError(
            f"a replay needs the step times of {name}: cascade profile server.model={name} out={file.parent}"
        )
    settings = read_profile(str(file)).settings()
    config = base.changed(settings | LONE_INSTANCE | {"hardware.profile": str(file)})
    decode_s = fmean(each.latency_s - each.ttft_s for each in measurement.of("fit") if each.timed)
    return Model(name, measurement, config, load_system(config), decode_s)
