"""The cases on which the simulator is compared with vLLM's scheduler."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LONE_INSTANCE, Config
from cascade.live.virtual_case import Arrival, Case, Server
from cascade.policy.budget import Estimator
from cascade.results.slo import Slo, by_name
from cascade.sim.engine import Engine
from cascade.sim.log import LogFilter
from cascade.sim.system import System
from cascade.traces.block_ids import ids_from_tree, tree_from_ids
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS
from profiling.deployment import scheduler_settings
from profiling.step_times import linear_step_time

POLICIES = ("fcfs", "edf", "sjf", "edf_demote", "cascade_literal", "cascade", "cascade_plus")
SLOS_S = {"tight": (0.15, 0.05), "middle": (0.6, 0.05), "loose": (3.0, 0.05)}  # TTFT and TPOT

_SETTINGS = LONE_INSTANCE | {
    "hardware.base_ms": 7.0,
    "hardware.per_token_ms": 0.1,
    "engine.token_budget": 256,
    "engine.max_seqs": 24,
    "load.speedup": 1.0,
}


class Scenario(NamedTuple):
    requests: int
    rate_per_s: float
    hbm_tokens: int
    max_input_blocks: int
    max_output_tokens: int
    estimator: Estimator


# Its estimate swings with the load, so that requests are promoted as well as demoted.
ROOMY = Scenario(
    requests=500,
    rate_per_s=20.0,
    hbm_tokens=2**20,
    max_input_blocks=128,
    max_output_tokens=80,
    estimator=Estimator((0.007, 0.001, 1e-4, 1e-8, 3e-5, 0.01), 256, 23, 15_000, 1.1),
)
TIGHT = Scenario(
    requests=4000,
    rate_per_s=11.0,
    hbm_tokens=3072,
    max_input_blocks=32,
    max_output_tokens=140,
    estimator=Estimator((0.007, 0.001, 1e-4, 1e-8, 1e-6, 0.01), 256, 23, 15_000, 1.5),
)


class Comparison(NamedTuple):
    """One case, as each side takes it."""

    name: str
    config: Config
    system: System
    trace: Trace
    case: Case

    def slos_s(self) -> NDArray[np.float64]:
        """TTFT and TPOT targets, each with an entry a request."""
        return np.array(list(SLOS_S.values())).T[:, self.trace.class_id]

    def simulate(self, *, logged: bool = False) -> Engine:
        """The simulator's run to the end, with a log of every step and request if that is asked for."""
        log = LogFilter([0], requests=range(len(self.trace))) if logged else LogFilter()
        return Engine.from_config(self.config, self.system, self.trace, list(SLOS_S.values()), log).run()


def comparisons(configs: dict[str, Config], scenario: Scenario, seed: int) -> Iterator[Comparison]:
    """Stock vLLM against `fcfs`, and then the plug-in under each policy in `configs`."""
    trace = _conversations(scenario, np.random.default_rng(seed))
    inputs = trace.input_tokens.tolist()
    arrivals = [
        Arrival(float(trace.arrival_s[r]), trace.classes[trace.class_id[r]], inputs[r], int(outputs), ids)
        for r, (outputs, ids) in enumerate(
            zip(trace.output_tokens, ids_from_tree(trace.tree, inputs), strict=True)
        )
    ]
    for name, policy_config in {"stock": configs["fcfs"], **configs}.items():
        config = policy_config.changed(_SETTINGS)
        system = System(linear_step_time(config.hardware), scenario.estimator, 1, scenario.hbm_tokens, 32_768)
        slos = by_name([Slo(*targets) for targets in SLOS_S.values()], trace)
        server = Server(
            settings=None if name == "stock" else scheduler_settings(config, system, slos),
            hbm_tokens=scenario.hbm_tokens,
            token_budget=config.most_tokens,
            max_seqs=config.engine.max_seqs,
            base_ms=config.hardware.base_ms,
            per_token_ms=config.hardware.per_token_ms,
        )
        yield Comparison(
            name, config, system, trace, Case(server, arrivals, record_batches=scenario == ROOMY)
        )


def _conversations(scenario: Scenario, rng: np.random.Generator) -> Trace:
    """Bursts of prompts that extend, repeat or branch off recent ones, even those still being computed."""
    prompts: list[NDArray[np.int64]] = []
    for _ in range(scenario.requests):
        earlier = prompts[-rng.integers(1, min(len(prompts), 12) + 1)] if prompts else np.empty(0, np.int64)
        kept = rng.choice([0, 0, int(rng.integers(len(earlier) + 1)), len(earlier)])
        added = int(rng.lognormal(2.8, 1.0)) if rng.random() < 0.9 else 0
        prompts.append(
            np.concatenate([earlier[:kept], rng.integers(2**62, size=added)])[: scenario.max_input_blocks]
        )
    tails = rng.integers(BLOCK_TOKENS, size=scenario.requests) * (rng.random(scenario.requests) < 0.8)
    inputs = np.maximum([len(ids) * BLOCK_TOKENS for ids in prompts] + tails, 1)
    return Trace(
        name="oracle",
        arrival_s=np.cumsum(rng.gamma(0.4, 1 / 0.4 / scenario.rate_per_s, scenario.requests)),
        input_tokens=inputs,
        output_tokens=rng.integers(1, scenario.max_output_tokens + 1, scenario.requests),
        class_id=rng.integers(len(SLOS_S), size=scenario.requests, dtype=np.int32),
        conversation=np.arange(scenario.requests),
        tree=tree_from_ids([ids.tobytes() for ids in prompts], inputs.tolist(), BLOCK_TOKENS),
        classes=tuple(SLOS_S),
        synthetic=True,
        checksums={},
    )
