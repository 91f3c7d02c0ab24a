"""What the plug-in adds to the time that vLLM's scheduler takes a step. Run it with vLLM's Python.

128 requests run, and each that ends is replaced, so the queue keeps its length. A step's time covers
add_request, schedule and update_from_output. The two schedulers take turns, so both meet the same noise.
"""

import argparse
import gc
import logging
import math
import os
import platform
import random
import statistics
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cascade.config.links import Link
from cascade.config.schema import PolicyConfig
from cascade.files import FORMAT_VERSION, write_json
from cascade.live.virtual_case import Server, offline_environment
from cascade.serving.settings import ClassSlo, EstimatorSettings, PluginSettings

RUNNING, QUEUES = 128, (100, 1000, 10_000)
MAX_OVERHEAD, AT_QUEUE = 0.05, 1000
WARM_UP_STEPS, ROUNDS, ROUND_STEPS = 600, 30, 100
# Loose targets keep the queue in Tier 1. Under tight ones most of it expires into Tier 2.
REGIMES = {"tier 1": (5000.0, 10_000.0, 20_000.0), "tier 2": (0.05, 0.5, 2.0)}
CASCADE = PolicyConfig(
    name="cascade",
    order="budget",
    overtake=True,
    demote_on_arrival=True,
    demote_expired=True,
    promote=True,
    reserved_share=0.05,
    preempt_by_budget=True,
)


class Load:
    """One scheduler under a steady load. Every instance sees the same requests."""

    def __init__(self, slos_s: tuple[float, ...] | None, waiting: int) -> None:
        from cascade.live.virtual_clock import VirtualEngine  # vLLM reads its environment on import

        server = Server(
            settings=_settings(slos_s) if slos_s else None,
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
        self.run(WARM_UP_STEPS)

    def run(self, steps: int) -> tuple[float, float]:
        """The mean time a step in microseconds, and the mean number of running requests."""
        scheduler, spent_ns, running = self.engine.scheduler, 0, 0
        for _ in range(steps):
            arrivals = [self._request() for _ in range(self._population - len(scheduler.requests))]
            start_ns = time.thread_time_ns()
            for request in arrivals:
                scheduler.add_request(request)
            output = scheduler.schedule()
            spent_ns += time.thread_time_ns() - start_ns
            running += len(scheduler.running)
            sampled = self.engine.execute(output)
            self.engine.now_s = self.engine.busy_until_s
            start_ns = time.thread_time_ns()
            scheduler.update_from_output(output, sampled)
            spent_ns += time.thread_time_ns() - start_ns
        return spent_ns / steps / 1e3, running / steps

    def _request(self) -> Any:
        self._count += 1
        draw = self._random.randrange
        prompt = [draw(8)] * 128 + [self._count] * draw(16, 800)  # one of eight system prompts, then its own
        return self.engine.request(
            self._count, prompt, draw(50, 450), self.engine.now_s, {"slo_class": str(draw(3))}
        )


def _settings(slos_s: tuple[float, ...]) -> PluginSettings:
    link = Link(latency_ms=0.1, gb_s=200)
    return PluginSettings(
        policy=CASCADE,
        classes={str(index): ClassSlo(ttft_s=slo_s, tpot_s=1) for index, slo_s in enumerate(slos_s)},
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


def measure(waiting: int) -> dict[str, dict[str, float]]:
    loads = {"stock": Load(None, waiting)} | {name: Load(slos_s, waiting) for name, slos_s in REGIMES.items()}
    gc.collect()
    gc.freeze()  # as vLLM does, so that no one is charged for a walk over the others' heaps
    rounds = [{name: load.run(ROUND_STEPS) for name, load in loads.items()} for _ in range(ROUNDS)]
    gc.unfreeze()
    stock_us = statistics.median(each["stock"][0] for each in rounds)
    rows = {}
    for name in REGIMES:
        added_us = [each[name][0] - each["stock"][0] for each in rounds]
        low_us, median_us, high_us = statistics.quantiles(added_us, n=4)
        rows[name] = {
            "stock_us": stock_us,
            "added_us": median_us,
            "added_quartile_1_us": low_us,
            "added_quartile_3_us": high_us,
            "overhead": median_us / stock_us,
            "running": statistics.mean(each[name][1] for each in rounds),
        }
    return rows


def misses(results: dict[int, dict[str, dict[str, float]]]) -> list[str]:
    """A cost that is within the limit at 1,000, and grows as the logarithm, is within 4/3 of it at 10,000."""
    limits = {
        waiting: MAX_OVERHEAD * math.log(waiting) / math.log(AT_QUEUE)
        for waiting in results
        if waiting >= AT_QUEUE
    }
    return [
        f"{name} adds {row['overhead']:.1%} with {waiting} waiting, and the limit is {limit:.1%}"
        for waiting, limit in limits.items()
        for name, row in results[waiting].items()
        if row["overhead"] >= limit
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
        for waiting in arguments.waiting:
            results[waiting] = measure(waiting)
            for name, row in results[waiting].items():
                print(
                    f"{waiting:>6} waiting, {row['running']:.0f} running, {name}: stock {row['stock_us']:.0f} µs, "
                    f"added {row['added_us']:.0f} µs ({row['overhead']:.1%}; quartiles "
                    f"{row['added_quartile_1_us']:.0f} to {row['added_quartile_3_us']:.0f} µs)"
                )
    missed = misses(results)
    versions = {"vllm": version("vllm"), "python": platform.python_version()}
    write_json(
        arguments.out, {"format_version": FORMAT_VERSION, **versions, "waiting": results, "missed": missed}
    )
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main()
