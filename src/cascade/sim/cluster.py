"""What the engine simulates: instances of one or more types, behind one router."""

from collections.abc import Sequence
from typing import NamedTuple

from cascade.config.schema import Config, EngineConfig, MemoryConfig, PolicyConfig
from cascade.sim import kv_size
from cascade.sim.system import System


class InstanceType(NamedTuple):
    """Some instances that have the same model, hardware, limits and memory."""

    system: System
    engine: EngineConfig
    memory: MemoryConfig  # each instance adds its DRAM and NVMe to the cluster's pools
    instances: int


class Cluster(NamedTuple):
    """Its instances are numbered in the order of their types. All of them run one policy."""

    types: Sequence[InstanceType]
    policy: PolicyConfig
    router: str = "cache_aware"
    ties: str = "in_turn"


def longest_tokens(config: Config, system: System) -> int:
    """The most tokens of prompt and reply together that an instance takes."""
    return kv_size.longest_tokens(system, config.most_tokens, config.engine.async_scheduling)


def cluster_of(config: Config, system: System) -> Cluster:
    only_type = InstanceType(system, config.engine, config.memory, config.cluster.instances)
    return Cluster([only_type], config.policy, config.cluster.router, config.cluster.ties)
