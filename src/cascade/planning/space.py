"""The fleets that a search may choose from."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta

from cascade.config.schema import Config, Count, NonNegative, PolicyConfig, Section
from cascade.errors import InputError
from cascade.planning.fleet import Design, Fleet, Prices
from cascade.policy.routing import ROUTERS
from cascade.resolve import to_config
from profiling import footprint

Dimension = Literal["tensor_parallel", "token_budget", "max_seqs", "router", "pools", "prefill"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


class Grid(Section, frozen=True):
    """The schema of `grid` in conf/plan.yaml."""

    tensor_parallel: list[Count]
    token_budget: list[Annotated[int, Meta(ge=1, le=2**20)]]
    max_seqs: list[Count]
    router: list[str]
    pools: list[tuple[NonNegative, NonNegative]]
    policies: list[str]

    def __post_init__(self) -> None:
        if unknown := [name for name in self.router if name not in ROUTERS]:
            raise ValueError(f"unknown router {unknown[0]!r}; choose from {', '.join(ROUTERS)}")


class Gpu(NamedTuple):
    """One of the user's `gpus`, with the settings that it has before the search changes any."""

    name: str
    values: Mapping[str, Any]  # as composed, since an `auto` may follow a searched key
    config: Config
    prices: Prices


class Space:
    """Each searched dimension has the grid's values and the user's own. Any other has only the user's."""

    def __init__(
        self,
        gpus: Sequence[Gpu],
        policies: Sequence[PolicyConfig],
        grid: Grid,
        searched: Collection[Dimension],
        changes: Mapping[str, object],
    ) -> None:
        """`changes` are made to every fleet's settings."""
        self.gpus, self.grid, self.searched, self.changes = gpus, grid, searched, changes
        self.policies = {policy.name: policy for policy in policies}
        self._engines: dict[tuple[str, int, int, int], Config] = {}
        self._fitting: dict[Design, bool] = {}
        self._gpu_of = {(gpu.name, width): gpu for gpu in gpus for width in self._widths(gpu)}
        self._gpu_of |= {(gpu.name, gpu.config.model.tensor_parallel): gpu for gpu in gpus}

    @property
    def kinds(self) -> list[tuple[str, int]]:
        """Each GPU type at each width."""
        return list(self._gpu_of)

    def given(self, kind: tuple[str, int]) -> Design:
        """Return the user's own settings on this kind of instance, under the first policy."""
        config = self._gpu_of[kind].config
        prefill_width = config.cluster.prefill_instances and (
            config.cluster.prefill_tensor_parallel or kind[1]
        )
        return Design(
            *kind,
            policy=next(iter(self.policies)),
            prefill_tensor_parallel=prefill_width,
            token_budget=config.engine.token_budget,
            max_seqs=config.engine.max_seqs,
            pools=(config.memory.dram_gb, config.memory.nvme_gb),
            router=config.cluster.router,
        )

    def as_given(self) -> Design:
        """Return the design that a plan without a search would size first."""
        return self._plain(self.given((self.gpus[0].name, self.gpus[0].config.model.tensor_parallel)))

    def options(self, kind: tuple[str, int], field: str) -> list[Any]:
        """Return the values that a field of `Design` may have on this kind of instance."""
        given = getattr(self.given(kind), field)
        if field == "policy":
            return list(self.policies)
        if field == "prefill_tensor_parallel":
            narrower = [width for width in self._widths(self._gpu_of[kind]) if width <= kind[1]]
            own = self._gpu_of[kind].config.cluster.prefill_tensor_parallel or kind[1]
            widths = [0, own, *(narrower if "tensor_parallel" in self.searched else [])]
            return list(dict.fromkeys(widths)) if "prefill" in self.searched else [given]
        if field not in self.searched:
            return [given]
        return list(dict.fromkeys([given, *getattr(self.grid, field)]))

    def designs(self, kind: tuple[str, int]) -> list[Design]:
        product = itertools.product(*(self.options(kind, field) for field in Design._fields[2:]))
        return self._usable(Design(*kind, *values) for values in product)

    def neighbours(self, design: Design, field: str) -> list[Design]:
        """Return the designs that have another value in this field."""
        changed = (design._replace(**{field: value}) for value in self.options(design[:2], field))
        return [other for other in self._usable(changed) if other != design]

    def fleet(self, design: Design) -> Fleet:
        """Return a fleet of one instance, and of the user's prefillers or else one if the design has any."""
        gpu, config = self._gpu_of[design[:2]], self._with_engine(design)
        config = config.changed({"policy": self.policies[design.policy], **self.changes, **self.keys(design)})
        prefillers = 1 if "prefill" in self.searched else gpu.config.cluster.prefill_instances
        return Fleet(design, config, gpu.prices).sized(1, design.prefill_tensor_parallel and prefillers)

    def keys(self, design: Design) -> dict[str, object]:
        """Return the design as keys of a simulation, but for its groups, `hardware` and `policy`."""
        keys: dict[str, object] = {
            "model.tensor_parallel": design.tensor_parallel,
            "engine.token_budget": design.token_budget,
            "engine.max_seqs": design.max_seqs,
            "cluster.router": design.router,
            "memory.dram_gb": design.pools[0],
            "memory.nvme_gb": design.pools[1],
        }
        if design.prefill_tensor_parallel:
            keys["cluster.prefill_tensor_parallel"] = design.prefill_tensor_parallel
            if "token_budget" in self.searched and not self.gpus[0].config.cluster.prefill_token_budget:
                # A prefiller has no decodes for a long step to delay.
                keys["cluster.prefill_token_budget"] = max(self.options(design[:2], "token_budget"))
        return keys

    def _widths(self, gpu: Gpu) -> list[int]:
        searched = self.grid.tensor_parallel if "tensor_parallel" in self.searched else []
        return sorted({gpu.config.model.tensor_parallel, *searched})

    def _usable(self, designs: Iterable[Design]) -> list[Design]:
        return [design for design in dict.fromkeys(map(self._plain, designs)) if self._fits(design)]

    def _fits(self, design: Design) -> bool:
        """Whether any KV cache is left, since vLLM reserves more memory for a larger budget or more slots."""
        if (key := design._replace(router="")) not in self._fitting:
            config, self._fitting[key] = self.fleet(design).config, False
            with suppress(InputError):
                for each in (config, config.prefiller() if design.prefill_tensor_parallel else config):
                    footprint.hbm_tokens(each.model, each.hardware, each.served_engine)
                self._fitting[key] = True
        return self._fitting[key]

    def _plain(self, design: Design) -> Design:
        """Give one form to designs that differ in nothing that matters."""
        if design.prefill_tensor_parallel:  # a decoder computes next to no prompts
            design = design._replace(token_budget=self.given(design[:2]).token_budget)
        if design.max_seqs > design.token_budget:  # vLLM refuses that, and the simulator caps it
            design = design._replace(max_seqs=design.token_budget)
        return design

    def _with_engine(self, design: Design) -> Config:
        key = (design.gpu, design.tensor_parallel, design.token_budget, design.max_seqs)
        if key not in self._engines:
            values = dict(self._gpu_of[design[:2]].values)
            values["model"] = values["model"] | {"tensor_parallel": design.tensor_parallel}
            values["engine"] = values["engine"] | {"token_budget": key[2], "max_seqs": key[3]}
            self._engines[key] = to_config(values)
        return self._engines[key]
