"""The schema of conf/experiment, and the settings from which a plan is made."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, field

from cascade.config.schema import (
    Config,
    Count,
    ModelConfig,
    PolicyConfig,
    Positive,
    Section,
    Seed,
    TraceConfig,
)
from cascade.planning.search import CapacityRule

Point = Literal["paper", "matched"]
POINTS: tuple[Point, ...] = ("paper", "matched")


Switches = dict[str, bool | int | float | str]


class PlusDesign(Section, frozen=True):
    """The comparison of `cascade_plus` with Cascade and with tuned baselines."""

    seeds: Annotated[list[Seed], Meta(min_length=1)]
    token_budgets: Annotated[list[Count], Meta(min_length=1)]
    same_router: list[str]
    ablations: dict[str, Switches]
    overload: Positive
    all_traces: bool


class Experiment(Section, frozen=True):
    models: Annotated[list[str], Meta(min_length=1)]
    traces: list[str]
    policies: list[str]
    matched_violation_rate: Annotated[float, Meta(gt=0, lt=1)]
    seeds: Count
    fewer_instances: list[Count]
    load_qps: Annotated[list[Positive], Meta(min_length=1)]
    capacity: CapacityRule
    ablations: dict[str, Switches]
    sensitivity: dict[str, dict[str, list[int | float]]]
    sensitivity_baselines: dict[Point, list[str]]
    plus: PlusDesign = field(name="beyond")


class Study(NamedTuple):
    experiment: Experiment
    configs: list[Config]  # one a model, with the trace and the policy that are studied closely
    focus_model: ModelConfig
    traces: list[TraceConfig]  # the studied one among them
    policies: list[PolicyConfig]  # FCFS and the studied one among them
    built_in: Callable[[str], PolicyConfig]  # a policy by its name, untouched by any override
