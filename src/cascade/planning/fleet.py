"""A fleet: what its instances are like, how many there are, and what they cost."""

import math
from typing import NamedTuple, Self

from cascade.config.schema import Config


class Prices(NamedTuple):
    """Each is for one hour."""

    gpu: float
    dram_gb: float = 0.0
    nvme_gb: float = 0.0


class Design(NamedTuple):
    """One point of a search's grid: everything about a fleet but its size."""

    gpu: str  # a value of `hardware`
    tensor_parallel: int
    policy: str
    prefill_tensor_parallel: int  # 0 where prefill and decode are co-located
    token_budget: int
    max_seqs: int
    pools: tuple[float, float]  # the GB of DRAM and of NVMe
    router: str

    @property
    def family(self) -> tuple[str, int, str, bool]:
        """A plan shows the cheapest fleet of each family, which keeps near twins out of the runners-up."""
        return self.gpu, self.tensor_parallel, self.policy, self.prefill_tensor_parallel > 0


class Fleet(NamedTuple):
    design: Design
    config: Config
    prices: Prices

    @property
    def instances(self) -> int:
        return self.config.cluster.instances

    @property
    def prefill_instances(self) -> int:
        return self.config.cluster.prefill_instances

    @property
    def gpus(self) -> int:
        return gpus_of(self.config)

    @property
    def cost_per_hour(self) -> float:
        return self.cost_of(self.instances, self.prefill_instances)

    @property
    def label(self) -> str:
        design = self.design
        prefillers = f" + {self.prefill_instances} × {design.prefill_tensor_parallel} for prefill"
        size = f"{self.instances} × {design.tensor_parallel}{prefillers if self.prefill_instances else ''}"
        return f"{size} {self.config.hardware.name}, {design.policy}"

    def cost_of(self, instances: int, prefill_instances: int) -> float:
        """Return the cost an hour at another size. It is rounded, so that equal costs compare as equal."""
        design, prices = self.design, self.prices
        gpus = instances * design.tensor_parallel + prefill_instances * design.prefill_tensor_parallel
        pools = design.pools[0] * prices.dram_gb + design.pools[1] * prices.nvme_gb
        return round(gpus * prices.gpu + (instances + prefill_instances) * pools, 12)

    def sized(self, instances: int, prefill_instances: int) -> Self:
        size = {"cluster.instances": instances, "cluster.prefill_instances": prefill_instances}
        return self._replace(config=self.config.changed(size))

    def scaled(self, instances: int) -> Self:
        """Return this fleet with another number of instances, and prefillers in proportion."""
        return self.sized(instances, math.ceil(self.prefill_instances * instances / self.instances))


def gpus_of(config: Config) -> int:
    prefill_gpus = config.cluster.prefill_instances * config.prefiller().model.tensor_parallel
    return config.cluster.instances * config.model.tensor_parallel + prefill_gpus
