"""From a sweep's overrides to the settings of each of its runs."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from cascade.config import outputs
from cascade.config.compose import checked, output_folder
from cascade.config.grid import GridPoint, expand_grid
from cascade.config.schema import Config, Count, Section
from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from cascade.sweeps.workers import Failure

CONFIG = "sweep"


class SweepConfig(Section, frozen=True):
    """conf/sweep.yaml says what these mean."""

    workers: Count | None
    requests: bool
    mlflow: bool
    name: Annotated[str, Meta(min_length=1, max_length=250)] | int | None


class Sweep(NamedTuple):
    settings: SweepConfig
    out: Path | None
    points: list[GridPoint]
    configs: list[Config | Failure]  # by point


def compose_sweep(overrides: Sequence[str], lists: Mapping[str, Iterable[object]], *, writes: bool) -> Sweep:
    """Settings that only some runs cannot use are those runs' failures. If none can use them, that is an error."""
    points = expand_grid(overrides, lists)
    for key in points[0].swept:
        if key.partition(".")[0] in ("sweep", "out"):
            raise InputError(f"{key} belongs to the whole sweep, so it takes one value")
    configs: list[Config | Failure] = []
    usable, first_error = None, None
    for point in points:
        try:
            values = resolve(CONFIG, point.overrides)
            configs.append(to_config(values))
            usable = values
        except InputError as error:
            configs.append(Failure(str(error)))
            first_error = first_error or error
    if usable is None:
        raise InputError(str(first_error))
    settings = checked(usable["sweep"], SweepConfig, "sweep")
    if settings.name is None:
        settings = replace(settings, name=f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    elif not settings.mlflow:
        raise InputError("sweep.name is a tag in MLflow, so it needs sweep.mlflow=true")
    if not writes:
        return Sweep(settings, None, points, configs)
    out = output_folder(usable, outputs.SWEEP)
    for number in range(len(points)):
        outputs.check_outputs(out / str(number), {**outputs.SIMULATE, **outputs.TRACE})
    return Sweep(settings, out, points, configs)
