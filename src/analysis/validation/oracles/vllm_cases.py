"""The cases on which the simulator is compared with vLLM's scheduler."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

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

STOCK = "stock"  # vLLM's own scheduler, which the simulator's `fcfs` should equal
POLICIES = ("fcfs", "edf", "sjf", "edf_demote", "cascade_literal", "cascade", "cascade_plus")
# By name, the overrides of the policies that keep state, or correct themselves.
STATEFUL = {
    **{name: [f"policy={name}"] for name in ("cascade_plus", "qoserve", "lars", "vtc")},
    "continuum": ["policy=continuum", "policy.params.pin_s=6"],  # as long as the gaps of SESSIONS
    "cascade_plus_misjudged": [
        "policy=cascade_plus",
        "policy.guardband=3",
    ],  # its first error, to be corrected
    "every_rule": [f"policy.path={Path(__file__).with_name('vllm_rules.py')}"],
}
CLASSES, TENANTS = ("tight", "middle", "loose"), tuple(f"tenant {number}" for number in range(4))

_WINDOWS = {"1_of_2_slide": (0, 128), "5_of_6_slide": (0, *[512] * 5), "all_slide": (1000,)}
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
    async_scheduling: bool = False
    prefix_caching: bool = True
    shares_prefixes: bool = True
    windows: tuple[int, ...] = (0,)  # as in `Server`
    slos_s: tuple[tuple[float, float], ...] = (
        (0.15, 0.05),
        (0.6, 0.05),
        (3.0, 0.05),
    )  # TTFT and TPOT by class
    turns: int = 0  # of each session. With none, prompts relate at random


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
# Where no two requests share a block, the simulator and vLLM count alike even under pressure.
UNCACHED = TIGHT._replace(requests=300, rate_per_s=14.0, hbm_tokens=2048, prefix_caching=False)
UNSHARED = UNCACHED._replace(
    prefix_caching=True, shares_prefixes=False
)  # a victim finds its own blocks again
PACED = ROOMY._replace(rate_per_s=12.0, slos_s=((0.3, 0.011), (1.0, 0.016), (3.0, 0.03)))  # TPOT binds
# HBM holds a few of the sessions that are open, and the longer prompts take more than the tightest TTFT target.
# Few requests run at once, since the two sides free those that end in one step in different orders.
SESSIONS = TIGHT._replace(
    requests=160,
    rate_per_s=1.2,
    hbm_tokens=14_336,
    max_input_blocks=240,
    max_output_tokens=60,
    slos_s=((0.2, 0.05), (0.25, 0.05), (3.0, 0.05)),
    turns=4,
)


class Comparison(NamedTuple):
    """One case, as each side takes it."""

    name: str
    config: Config
    system: System
    trace: Trace
    case: Case
    class_slos_s: tuple[tuple[float, float], ...]

    def slos_s(self) -> NDArray[np.float64]:
        """TTFT and TPOT targets, each with an entry a request."""
        return np.array(self.class_slos_s).T[:, self.trace.class_id]

    def simulate(self, *, logged: bool = False) -> Engine:
        """The simulator's run to the end, with a log of every step and request if that is asked for."""
        log = LogFilter([0], requests=range(len(self.trace))) if logged else LogFilter()
        return Engine.from_config(self.config, self.system, self.trace, self.class_slos_s, log).run()


def comparisons(configs: dict[str, Config], scenario: Scenario, seed: int) -> Iterator[Comparison]:
    """A case for each of `configs`, on the same requests. That of `STOCK` runs without the plug-in."""
    trace = (_sessions if scenario.turns else _conversations)(scenario, np.random.default_rng(seed))
    return (_comparison(name, config, scenario, trace) for name, config in configs.items())


def window_comparisons(fcfs: Config, requests: int) -> Iterator[Comparison]:
    """Requests of 1,500 + 300 tokens that come at once to stock vLLM. With no window, HBM would hold three."""
    trace = _trace(
        [np.arange(1500 // BLOCK_TOKENS) + 1000 * (r + 1) for r in range(requests)],
        arrival_s=np.zeros(requests),
        input_tokens=np.full(requests, 1500),
        output_tokens=np.full(requests, 300),
        class_id=np.zeros(requests, np.int32),
        conversation=np.arange(requests),
    )
    for name, windows in _WINDOWS.items():
        for suffix, async_scheduling in (("", False), ("_async", True)):
            scenario = ROOMY._replace(hbm_tokens=6304, windows=windows, async_scheduling=async_scheduling)
            yield _comparison(STOCK, fcfs, scenario, trace)._replace(name=name + suffix)


def _comparison(name: str, config: Config, scenario: Scenario, trace: Trace) -> Comparison:
    flags = {"async_scheduling": scenario.async_scheduling, "prefix_caching": scenario.prefix_caching}
    config = config.changed(_SETTINGS | {f"engine.{flag}": value for flag, value in flags.items()})
    system = System(
        linear_step_time(config.hardware),
        scenario.estimator,
        kv_bytes_per_token=len(scenario.windows),
        hbm_tokens=scenario.hbm_tokens,
        context_tokens=32_768,
        window_bytes_per_token=int(np.count_nonzero(scenario.windows)),
        window_tokens=max(scenario.windows),
    )
    slos = by_name([Slo(*targets) for targets in scenario.slos_s], trace)
    server = Server(
        settings=None if name == STOCK else scheduler_settings(config, system, slos),
        hbm_tokens=scenario.hbm_tokens,
        token_budget=config.most_tokens,
        max_seqs=config.engine.max_seqs,
        base_ms=config.hardware.base_ms,
        per_token_ms=config.hardware.per_token_ms,
        windows=scenario.windows,
        **flags,
    )
    inputs = trace.input_tokens.tolist()
    arrivals = [
        Arrival(
            float(trace.arrival_s[r]),
            trace.classes[trace.class_id[r]],
            inputs[r],
            int(outputs),
            ids,
            tenant=TENANTS[_tenant_id(trace.conversation[r])],
            session_id=str(trace.conversation[r]),
        )
        for r, (outputs, ids) in enumerate(
            zip(trace.output_tokens, ids_from_tree(trace.tree, inputs), strict=True)
        )
    ]
    return Comparison(name, config, system, trace, Case(server, arrivals), scenario.slos_s)


def _conversations(scenario: Scenario, rng: np.random.Generator) -> Trace:
    """Bursts of prompts that extend, repeat or branch off recent ones, even those still being computed."""
    prompts: list[NDArray[np.int64]] = []
    conversation: list[int] = []
    for _ in range(scenario.requests):
        back = rng.integers(1, min(len(prompts), 12) + 1) if prompts else 0
        earlier = prompts[-back] if prompts else np.empty(0, np.int64)
        kept = (
            rng.choice([0, 0, int(rng.integers(len(earlier) + 1)), len(earlier)]) * scenario.shares_prefixes
        )
        conversation.append(conversation[-back] if kept else max(conversation, default=-1) + 1)
        added = int(rng.lognormal(2.8, 1.0)) if rng.random() < 0.9 else 0
        prompts.append(
            np.concatenate([earlier[:kept], rng.integers(2**62, size=added)])[: scenario.max_input_blocks]
        )
    tails = rng.integers(BLOCK_TOKENS, size=scenario.requests) * (rng.random(scenario.requests) < 0.8)
    inputs = np.maximum([len(ids) * BLOCK_TOKENS for ids in prompts] + tails, 1)
    return _trace(
        prompts,
        arrival_s=np.cumsum(rng.gamma(0.4, 1 / 0.4 / scenario.rate_per_s, scenario.requests)),
        input_tokens=inputs,
        output_tokens=rng.integers(1, scenario.max_output_tokens + 1, scenario.requests),
        class_id=rng.integers(len(CLASSES), size=scenario.requests, dtype=np.int32),
        conversation=np.array(conversation),
    )


def _sessions(scenario: Scenario, rng: np.random.Generator) -> Trace:
    """Sessions that share nothing. Each turn extends the prompt of the one before, which has had time to end."""
    shape = scenario.requests // scenario.turns, scenario.turns
    starts_s = np.cumsum(rng.gamma(0.4, scenario.turns / 0.4 / scenario.rate_per_s, shape[0]))
    arrival_s = (starts_s[:, None] + np.cumsum(rng.uniform(4, 7, shape), axis=1)).ravel()
    blocks = np.cumsum(rng.integers(1, scenario.max_input_blocks // 3, shape), axis=1).ravel()
    rows = np.argsort(arrival_s)
    session = rows // scenario.turns
    return _trace(
        [np.arange(blocks[row]) + 1000 * (row // scenario.turns + 1) for row in rows],
        arrival_s=arrival_s[rows],
        input_tokens=blocks[rows] * BLOCK_TOKENS + rng.integers(1, BLOCK_TOKENS, len(rows)),
        output_tokens=rng.integers(1, scenario.max_output_tokens + 1, len(rows)),
        class_id=(session % len(CLASSES)).astype(np.int32),
        conversation=session,
    )


def _tenant_id(conversation: Any) -> Any:
    """The last tenant has half of the conversations."""
    return np.minimum(conversation % (2 * len(TENANTS) - 2), len(TENANTS) - 1)


def _trace(prompts: list[NDArray[np.int64]], **columns: Any) -> Trace:
    """`prompts` has the ids of each prompt's full blocks."""
    return Trace(
        name="oracle",
        tenant_id=_tenant_id(columns["conversation"]).astype(np.int32),
        tenants=TENANTS,
        tree=tree_from_ids(
            [ids.tobytes() for ids in prompts], columns["input_tokens"].tolist(), BLOCK_TOKENS
        ),
        classes=CLASSES,
        synthetic=True,
        checksums={},
        **columns,
    )
