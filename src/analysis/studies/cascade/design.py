"""The schema of conf/experiment, and what the files of conf/experiments read as `study`."""

from typing import Annotated, Any

from msgspec import Meta, field

from analysis.pipeline.experiment import POINTS, Point
from cascade.config.schema import Config, Count, Fraction, Positive, Section, Seed, flatten
from cascade.planning.search import CapacityRule
from cascade.traces.catalogue import WEKA
from cascade.traces.workloads import PUBLIC, is_available

__all__ = ["POINTS", "Design", "study_values"]

Switches = dict[str, bool | int | float | str | None]

_FIGURE_13_MODELS = ("qwen25_72b", "llama3_405b")  # the paper removes instances from these two


class PlusDesign(Section, frozen=True):
    """The comparison of `cascade_plus` with Cascade and with tuned baselines."""

    seeds: Annotated[list[Seed], Meta(min_length=1)]
    token_budgets: Annotated[list[Count], Meta(min_length=1)]
    same_router: list[str]
    ablations: dict[str, Switches]
    overload: Positive
    all_traces: bool


class Headline(Section, frozen=True):
    """The size of the runs that the headline rests on. None is the size of the rest."""

    fraction: Fraction | None
    seeds: Count | None


class LoadCurve(Section, frozen=True):
    speedups: Annotated[list[Positive], Meta(min_length=1)]
    policies: list[str]


class SensitivitySeeds(Section, frozen=True):
    """None is as many as `seeds`."""

    studied: Count | None
    others: Count | None


class Fleet(Section, frozen=True):
    """The fleet study's grids read these, and check their values."""

    enabled: bool
    seeds: Count
    setting: dict[str, Any]
    sessions: dict[str, Any]
    routers: dict[str, Any]
    tiers: dict[str, Any]
    prefill: dict[str, Any]


class Design(Section, frozen=True):
    models: Annotated[list[str], Meta(min_length=1)]
    traces: list[str]
    policies: list[str]
    matched_violation_rate: Annotated[float, Meta(gt=0, lt=1)]
    seeds: Count
    headline: Headline
    fewer_instances: list[Count]
    load_qps: Annotated[list[Positive], Meta(min_length=1)]
    load_curve: LoadCurve
    capacity: CapacityRule
    ablations: dict[str, Switches]
    sensitivity: dict[str, dict[str, list[bool | int | float | str]]]
    sensitivity_baselines: dict[Point, list[str]]
    sensitivity_seeds: SensitivitySeeds
    plus: PlusDesign = field(name="beyond")
    fleet: Fleet
    files: list[str]


def study_values(
    design: Design, config: Config, models: list[str], traces: list[str], policies: list[str]
) -> dict[str, Any]:
    """Return the lists that the paper's grids range over, once `model=`, `trace=` and `policy=` have narrowed them.

    `config` holds the model, the trace and the policy that are studied closely.
    """
    model, trace, policy = config.model.name, config.trace.name, config.policy.name

    def among(*names: str) -> list[str]:
        return [name for name in policies if name in (*names, policy)]

    def seeds(count: int | None) -> list[int]:
        return [config.seed + i for i in range((count or design.seeds) if _is_seeded(config) else 1)]

    others = [name for name in traces if name != trace]
    varied = dict(flatten(design.sensitivity))
    baselines = design.sensitivity_baselines
    return {
        "models": models,
        "model": model,
        "other_models": [name for name in models if name != model],
        "figure13_models": [name for name in models if name in (*_FIGURE_13_MODELS, model)],
        "traces": traces,
        "trace": trace,
        "other_workloads": [name for name in others if name not in PUBLIC],
        "other_public_traces": [name for name in others if name in PUBLIC],
        "present": {name: [name] if is_available(name) else [] for name in (WEKA, *PUBLIC)},
        "capacity_traces": [trace, *(others if design.capacity.all_traces else [])],
        "policies": policies,
        "policy": policy,
        "ratio_policies": among("fcfs", "cascade_literal", "cascade"),
        "curve_policies": among("fcfs", *design.load_curve.policies),
        "seeds": seeds(max(design.seeds, design.headline.seeds or 0)),
        "claim_seeds": seeds(design.seeds),
        "headline_seeds": seeds(design.headline.seeds),
        "headline_fraction": design.headline.fraction or config.trace.fraction,
        "fewer_instances": [0, *design.fewer_instances],
        "curve_speedups": [config.load.speedup * factor for factor in design.load_curve.speedups],
        "ablations": {name: {"policy": switches} for name, switches in design.ablations.items()},
        "sensitivity": {
            "assumptions": {key: each for key, each in varied.items() if not key.startswith("policy.")},
            "policy_keys": {key: each for key, each in varied.items() if key.startswith("policy.")},
            "paper_policies": among(*baselines.get("paper", []), "cascade_literal"),
            "matched_policies": among(*baselines.get("matched", [])),
            "studied_seeds": seeds(design.sensitivity_seeds.studied),
            "other_seeds": seeds(design.sensitivity_seeds.others),
        },
    }


def _is_seeded(config: Config) -> bool:
    """Whether seeds give different runs. A recorded trace, replayed whole at its own times, is the same on each."""
    is_recorded = config.trace.path or config.trace.name in PUBLIC
    return bool(
        not is_recorded
        or config.trace.requests
        or not config.load.needs_times
        or config.policy.estimate_noise
    )
