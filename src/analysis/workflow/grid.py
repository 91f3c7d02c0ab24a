"""The settings that an experiment's grid stands for."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from analysis.pipeline.experiment import Experiment, Point
from cascade.config.compose import checked
from cascade.config.schema import Config, Positive, Section, flatten
from cascade.errors import InputError


class Placement(Section, frozen=True):
    """The keys of a grid that are no settings: they place a run, relative to an operating point."""

    point: Point = "paper"
    fewer_instances: Annotated[int, Meta(ge=0)] = 0
    load_qps: Positive | None = None  # Mixed's rate; another trace's is scaled alike


class Setting(NamedTuple):
    """One combination of a grid."""

    keys: dict[str, Any]  # the grid's keys with their values here, as its row is labelled
    fixed: frozenset[str]  # those that the grid gives one value
    variant: str
    changes: dict[str, Any]  # what the variant changes
    keep_requests: bool


DEFAULT = object()  # in a variant's changes: the value that the key has anyway


def settings_of(experiment: Experiment, first_seed: int) -> Iterator[Setting]:
    """Yield each combination of each grid. The first key changes most slowly."""
    for grid in experiment.grid if isinstance(experiment.grid, list) else [experiment.grid]:
        grid = dict(_dotted(experiment.common)) | dict(_dotted(grid))
        own = {key: grid.pop(key) for key in ("seeds", "keep_requests") if key in grid}
        options = checked(
            {"seeds": experiment.seeds, "keep_requests": experiment.keep_requests} | own, Experiment
        )
        variants = list(_variants(grid.pop("variants", None), grid.pop("vary", None)))
        seeds = options.seeds
        if "seed" in grid and seeds != 1:
            raise InputError("give seeds or a grid's seed, and not both")
        grid.setdefault("point", experiment.point)
        grid.setdefault("seed", seeds if isinstance(seeds, list) else [first_seed + i for i in range(seeds)])
        fixed = frozenset(key for key, values in grid.items() if not isinstance(values, list))
        axes = [[values] if key in fixed else values for key, values in grid.items()]
        for (variant, changes), *values in itertools.product(variants, *axes):
            yield Setting(
                dict(zip(grid, values, strict=True)), fixed, variant, changes, options.keep_requests
            )


def _variants(named: object, varied: object) -> Iterator[tuple[str, dict[str, Any]]]:
    if named is None and varied is None:
        yield "", {}
    for name, changes in checked(named or {}, dict[str, dict[str, Any]], "variants").items():
        yield name, dict(_dotted(changes))
    for key, given in flatten(checked(varied or {}, dict[str, Any], "vary")):
        if values := checked(given, list[Any], f"vary.{key}"):
            yield from ((key, {key: value}) for value in (DEFAULT, *values))


def _dotted(keys: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Read `memory: {dram_gb: 0}` as `memory.dram_gb: 0`."""
    for key, value in keys.items():
        if key in Config.__struct_fields__ and isinstance(value, Mapping):
            yield from ((f"{key}.{name}", each) for name, each in value.items())
        else:
            yield key, value
