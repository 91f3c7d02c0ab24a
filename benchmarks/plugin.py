"""What the plug-in adds to the time that vLLM's scheduler takes a step. Run it with vLLM's Python.

128 requests run, and each that ends is replaced, so the queue keeps its length. A step's time covers
add_request, schedule and update_from_output, in CPU time. The schedulers take short turns on one core, so that
all meet the same noise, and a second stock scheduler shows how much is left. Each has a process of its own, as
in a server, since Python tunes vLLM's code to the class of scheduler that it sees.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import platform
import random
import statistics
import sys
import tempfile
import time
from importlib import import_module
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec
import yaml

from cascade.config.folders import CONF
from cascade.config.links import Link
from cascade.config.schema import PolicyConfig
from cascade.files import FORMAT_VERSION, write_json
from cascade.live.virtual_case import Server, offline_environment
from cascade.serving.settings import ClassSlo, EstimatorSettings, PluginSettings

RUNNING, QUEUES = 128, (100, 1000, 10_000)
MAX_OVERHEAD = {1000: 0.05, 10_000: 0.07}  # by the length of the queue
WARM_UP_STEPS, ROUNDS, ROUND_TURNS, TURN_STEPS = 600, 20, 40, 4
CONTROL = "stock again"
# Loose targets keep the queue in Tier 1. Under tight ones most of it expires into Tier 2.
TTFT_SLOS_S = {"tier 1": (5000.0, 10_000.0, 20_000.0), "tier 2": (0.3, 0.5, 2.0)}
REGIMES = {
    f"{policy}, {tier}": (policy, slos_s)
    for policy in ("cascade", "cascade_plus")
    for tier, slos_s in TTFT_SLOS_S.items()
}
Regime = tuple[str, tuple[float, ...]]


class Load:
    """One scheduler under a steady load. Every instance sees the same requests."""

    def __init__(self, regime: Regime | None, waiting: int) -> None:
        from cascade.live.virtual_clock import VirtualEngine  # vLLM reads its environment on import

        server = Server(
            settings=_settings(*regime) if regime else None,
            hbm_tokens=2**18,
            token_budget=512,
            max_seqs=RUNNING,
            base_ms=7.0,
            per_token_ms=0.025,
        )
        self.engine = VirtualEngine(server)
        self._population = RUNNING + waiting
        self._random = random.Random(0)
        self._count = 0
        for _ in range(WARM_UP_STEPS):
            self.step()

    def step(self) -> float:
        """Run one step, and return its time in microseconds."""
        scheduler = self.engine.scheduler
        arrivals = [self._request() for _ in range(self._population - len(scheduler.requests))]
        start_ns = time.thread_time_ns()
        for request in arrivals:
            scheduler.add_request(request)
        output = scheduler.schedule()
        spent_ns = time.thread_time_ns() - start_ns
        sampled = self.engine.execute(output)
        self.engine.now_s = self.engine.busy_until_s
        start_ns = time.thread_time_ns()
        scheduler.update_from_output(output, sampled)
        return (spent_ns + time.thread_time_ns() - start_ns) / 1e3

    def _request(self) -> Any:
        self._count += 1
        draw = self._random.randrange
        prompt = [draw(8)] * 128 + [self._count] * draw(16, 800)  # one of eight system prompts, then its own
        return self.engine.request(
            self._count, prompt, draw(50, 450), self.engine.now_s, {"slo_class": str(draw(3))}
        )


def _policy_values(name: str) -> dict[str, Any]:
    """A policy's file in conf/, over those that it extends. vLLM's environment has no Hydra."""
    values: dict[str, Any] = yaml.safe_load((CONF / "policy" / f"{name}.yaml").read_text())
    bases = [_policy_values(base) for base in values.pop("defaults", []) if base[0] not in "_/"]
    return {key: value for each in (*bases, values) for key, value in each.items()}


def _settings(policy: str, slos_s: tuple[float, ...]) -> PluginSettings:
    link = Link(latency_ms=0.1, gb_s=200)
    return PluginSettings(
        policy=msgspec.convert(_policy_values(policy), PolicyConfig),
        classes={str(index): ClassSlo(ttft_s=slo_s, tpot_s=0.05) for index, slo_s in enumerate(slos_s)},
        default_class="0",
        estimator=EstimatorSettings(
            coefficients=(0.007, 0, 2.5e-5, 0, 0, 0.01),
            token_budget=512,
            max_decodes=RUNNING - 1,
            max_context_tokens=100_000,
            guardband=1.1,
        ),
        kv_bytes_per_token=163_840,
        dram=link,
        nvme=link,
    )


def take_turns(regime: Regime | None, waiting: int, pipe: Connection) -> None:
    """Answer each call with a turn's mean time a step, and the number of running requests."""
    load = Load(regime, waiting)
    gc.collect()
    gc.freeze()  # as vLLM does
    pipe.send("ready")
    while pipe.recv():
        load.step()  # not timed, since it refills the caches that the others have emptied
        step_us = sum(load.step() for _ in range(TURN_STEPS)) / TURN_STEPS
        pipe.send((step_us, len(load.engine.scheduler.running)))


def start(regime: Regime | None, waiting: int) -> Connection:
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    fork.Process(target=take_turns, args=(regime, waiting, theirs), daemon=True).start()
    theirs.close()
    ours.recv()
    return ours


def measure(waiting: int) -> dict[str, dict[str, float]]:
    pipes = {
        name: start(regime, waiting) for name, regime in ({"stock": None, CONTROL: None} | REGIMES).items()
    }
    spent_us = {name: [0.0] * ROUNDS for name in pipes}  # a step, in each round
    running = dict.fromkeys(pipes, 0)
    shuffled, turns = random.Random(0).sample, ROUNDS * ROUND_TURNS
    for turn in range(turns):
        for name in shuffled(list(pipes), len(pipes)):
            pipes[name].send(True)
            step_us, requests = pipes[name].recv()
            spent_us[name][turn // ROUND_TURNS] += step_us / ROUND_TURNS
            running[name] += requests
    for pipe in pipes.values():
        pipe.send(False)
    stock_us = statistics.mean(spent_us["stock"])
    rows = {}
    for name in (CONTROL, *REGIMES):
        added_us = [ours - stock for ours, stock in zip(spent_us[name], spent_us["stock"], strict=True)]
        low_us, _, high_us = statistics.quantiles(added_us, n=4)
        rows[name] = {
            "stock_us": stock_us,
            "added_us": statistics.mean(added_us),
            "added_quartile_1_us": low_us,
            "added_quartile_3_us": high_us,
            "overhead": statistics.mean(added_us) / stock_us,
            "noise": 2 * statistics.stdev(added_us) / ROUNDS**0.5 / stock_us,  # two standard errors
            "running": running[name] / turns,
        }
    return rows


def misses(results: dict[int, dict[str, dict[str, float]]]) -> list[str]:
    return [
        f"{name} adds {overhead:.1%} with {waiting} waiting, and the limit is {limit:.0%}"
        for waiting, limit in MAX_OVERHEAD.items()
        for name in REGIMES
        if waiting in results and (overhead := results[waiting][name]["overhead"]) >= limit
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks/plugin.json"))
    parser.add_argument("--waiting", type=int, nargs="+", default=QUEUES)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        # As on a server, where each update of a metric is written to a file.
        os.environ.update(offline_environment(), PROMETHEUS_MULTIPROC_DIR=folder)
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        import_module("cascade.live.virtual_clock")  # once, for all the processes
        for waiting in arguments.waiting:
            results[waiting] = measure(waiting)
            for name, row in results[waiting].items():
                print(
                    f"{waiting:>6} waiting, {row['running']:.0f} running, {name}: stock {row['stock_us']:.0f} µs, "
                    f"added {row['added_us']:.0f} µs ({row['overhead']:.1%} ± {row['noise']:.1%})"
                )
    missed = misses(results)
    versions = {"vllm": version("vllm"), "python": platform.python_version()}
    write_json(
        arguments.out, {"format_version": FORMAT_VERSION, **versions, "waiting": results, "missed": missed}
    )
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
