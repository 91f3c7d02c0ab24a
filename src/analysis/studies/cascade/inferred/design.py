"""The study's settings, as conf/inferred.yaml gives them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from cascade.config.schema import Config, Count, NonNegative, Positive, Section, flatten
from cascade.errors import InputError

Table3 = Literal["table3", "table3_most"]
Values = dict[str, Any]  # a simulation's own keys, nested, beside those of `Changes`


class Changes(Section, frozen=True):
    """What a simulation's own keys cannot change. Scales multiply the modelled times and sizes."""

    step_scale: Positive = 1.0
    prefill_scale: Positive | Table3 = 1.0  # of a full chunk by itself
    decode_scale: Positive | Table3 = 1.0  # of one decode by itself, and of reading its context
    mixed_share: NonNegative = 0.0  # a step with prefills and decodes takes this much of a decode step more
    hbm_scale: Positive = 1.0
    swing: Annotated[float, Meta(ge=0, le=1)] = 0.0  # the rate rises and falls by this share of itself


class Unknown(Section, frozen=True, kw_only=True):
    label: str
    given: Values = field(default_factory=dict)
    key: str
    start: NonNegative
    limit: Positive | Table3
    farthest: Positive
    yardstick: str  # what `limit` rests on

    def __post_init__(self) -> None:
        if self.start == self.farthest:
            raise ValueError("start and farthest must differ")

    def at(self, value: float | Table3) -> Values:
        return self.given | {self.key: value}


class CrossCheck(Section, frozen=True):
    model: str
    given: Values


class Design(Section, frozen=True):
    models: Annotated[list[str], Meta(min_length=1)]
    violation_rate: Annotated[float, Meta(ge=0.05, le=0.95)]
    tolerance: Positive
    seeds: Count
    policies: list[str]
    unknowns: dict[str, Unknown]
    fitted: list[str]
    probes: dict[str, Values]
    cross_check: CrossCheck | None

    def __post_init__(self) -> None:
        for name in self.fitted:
            if name not in self.unknowns:
                raise InputError(f"inferred.fitted has {name!r}, which is none of {', '.join(self.unknowns)}")


def split(config: Config, values: Values) -> tuple[Config, Changes]:
    """Return `config` with those of `values` that are its keys, and the rest. Both are checked."""
    keys, known = dict(flatten(values)), dict(flatten(msgspec.to_builtins(config)))
    own = {key: keys.pop(key) for key in list(keys) if key in known}
    for key in own:
        if not key.startswith(("cluster.", "memory.", "load.")) or key == "memory.hbm_tokens":
            raise InputError(f"inferred cannot change {key}, on which the fits or the trace rest")
    try:
        return msgspec.convert(msgspec.to_builtins(config.changed(own)), Config), msgspec.convert(
            keys, Changes
        )
    except msgspec.ValidationError as error:
        raise InputError(f"inferred cannot try {values}: {error}") from error
