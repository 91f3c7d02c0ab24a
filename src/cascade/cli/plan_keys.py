"""The keys of `cascade plan`, beyond those of a simulation."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from cascade.config.compose import checked, suggestion
from cascade.config.schema import Config, Count, NonNegative, PolicyConfig, Positive, Section
from cascade.errors import InputError
from cascade.planning.search import CapacityTargets
from cascade.planning.space import DIMENSIONS, Dimension, Grid


class PoolPrices(Section, frozen=True):
    dram_gb: NonNegative
    nvme_gb: NonNegative


class PlanKeys(Section, frozen=True):
    """The schema of conf/plan.yaml."""

    capacity: CapacityTargets
    policies: Annotated[list[str], Meta(min_length=1)] | None
    gpus: Annotated[list[str], Meta(min_length=1)] | None
    tensor_parallel: list[Count] | None
    prices: list[Positive] | None
    max_instances: Annotated[int, Meta(ge=1, le=10_000)]
    search: Literal["all"] | list[Dimension] | None
    grid: Grid
    assumed_prices: dict[str, Positive]
    pool_prices: PoolPrices
    checkpoint: str | None
    workers: Count | None

    def searches(self, dimension: str) -> bool:
        return self.search == "all" or dimension in (self.search or ())

    def policy_names(self, given: PolicyConfig) -> list[str]:
        own = [given.name] if given.path or not self.policies else []
        return [*(self.policies or []), *own]

    def one_each(self, key: str) -> list[Any]:
        """Return the values of a key that has one for each of `gpus`, or as many None."""
        values, count = getattr(self, key), len(self.gpus or [None])
        if values is not None and len(values) != count:
            raise InputError(
                f"{key} needs one value for each GPU type, which is {count}, but has {len(values)}"
            )
        return values or [None] * count


class Setting(NamedTuple):
    """One of `gpus`."""

    name: str
    values: dict[str, Any]
    config: Config
    price: float | None


def plan_keys(values: dict[str, Any], typed: set[str]) -> PlanKeys:
    """`typed` holds the keys that the user gave."""
    own = {key: values[key] for key in PlanKeys.__struct_fields__}
    if isinstance(search := own["search"], str) and search != "all":
        own["search"] = search = [search]
    for name in search if isinstance(search, list) else []:
        if name not in DIMENSIONS:
            raise InputError(
                f"cannot search {name!r}{suggestion(str(name), DIMENSIONS)} search takes all, or a list of "
                f"{', '.join(DIMENSIONS)}. GPU types and policies have the keys gpus and policies"
            )
    keys = checked(own, PlanKeys)
    for key in sorted(typed):
        section, _, name = key.partition(".")
        if keys.search is None and section in (
            "grid",
            "assumed_prices",
            "pool_prices",
            "checkpoint",
            "workers",
        ):
            raise InputError(f"{key} is read only by a search: add search=all")
        if section == "grid" and name and not keys.searches(name):
            raise InputError(f"{key} is not read, since search does not include {name}")
    return keys
