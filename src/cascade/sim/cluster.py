"""What the engine simulates: instances of one or more types, behind one router."""

from collections.abc import Sequence
from typing import NamedTuple

from cascade.config.schema import ClusterConfig, Config, EngineConfig, MemoryConfig, PolicyConfig
from cascade.sim import kv_size
from cascade.sim.system import System


class InstanceType(NamedTuple):
    """Some instances that have the same model, hardware, limits and memory."""

    system: System
    engine: EngineConfig
    memory: MemoryConfig
    instances: int
    prefills_only: bool = False  # they compute prompts for the others, and come after them


class Cluster(NamedTuple):
    """Its instances are numbered in the order of their types. All of them run one policy."""

    types: Sequence[InstanceType]
    policy: PolicyConfig
    # The router and the link between instances. The types give the numbers of instances.
    settings: ClusterConfig = ClusterConfig(instances=1, router="cache_aware", ties="in_turn")


def longest_tokens(config: Config, system: System) -> int:
    """The most tokens of prompt and reply together that an instance takes."""
    return kv_size.longest_tokens(system, config.most_tokens, config.engine.async_scheduling)


def cluster_of(config: Config, system: System) -> Cluster:
    types = [InstanceType(system, config.engine, config.memory, config.cluster.instances)]
    if count := config.cluster.prefill_instances:
        if system.prefiller is None:
            raise ValueError("cluster.prefill_instances needs a system with a prefiller")
        types.append(InstanceType(system.prefiller, config.prefiller().engine, config.memory, count, True))
    return Cluster(types, config.policy, config.cluster)
