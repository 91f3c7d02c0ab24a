"""Ten times the Mixed trace on ten times the instances, beside Mixed itself. See docs/performance.md."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import measure

from cascade.cli.main import guarded

FACTOR, INSTANCES = 10, 9
MAX_TIME_RATIO, MAX_ENGINE_RATIO, MAX_MEMORY_RATIO = 15, 13, 10


def make_trace(copies: int, path: Path) -> None:
    """Mixed stand-ins of different seeds on one clock. They share no prefixes, so caches are as contended."""
    from dataclasses import replace

    from cascade.traces.catalogue import CLASSES
    from cascade.traces.standin import standin
    from cascade.traces.store import save_trace
    from cascade.traces.trace import merge

    trace = merge("mixed", [standin(name, seed) for seed in range(copies) for name in CLASSES])
    save_trace(replace(trace, classes=CLASSES, class_id=trace.class_id % len(CLASSES)), path)


def run(copies: int, path: Path) -> None:
    """What `cascade simulate` does once the trace is in its cache."""
    from cascade.resolve import resolve, to_config
    from cascade.simulation import simulate
    from cascade.traces.store import load_trace
    from profiling.systems import load_system

    config = to_config(resolve("config", [f"cluster.instances={copies * INSTANCES}"]))
    simulate(config, load_system(config), load_trace(path)).write(path.with_suffix(""))


def main(rounds: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        paths = {copies: Path(folder, f"{copies}.npz") for copies in (1, FACTOR)}
        for copies, path in paths.items():
            subprocess.run(_step("make", copies, path), check=True)
        measure(_step("run", 1, paths[1]))  # warms the caches
        costs = [[_cost(copies, path) for copies, path in paths.items()] for _ in range(rounds)]
    small, large = (
        [median(column) for column in zip(*runs, strict=True)] for runs in zip(*costs, strict=True)
    )
    print(f"Medians of {rounds} rounds, on the synthetic stand-in, Qwen-2.5-72B and the cascade policy")
    for copies, (requests, cpu_s, engine_s, peak_mb) in zip(paths, (small, large), strict=True):
        print(
            f"{requests:>9,.0f} requests on {copies * INSTANCES} instances: "
            f"{cpu_s:.2f} CPU-s, engine {engine_s:.2f} CPU-s, {peak_mb:,.0f} MB"
        )
    _, cpu, engine, memory = (big / little for big, little in zip(large, small, strict=True))
    checks = [
        ("Time", cpu, MAX_TIME_RATIO),
        ("The engine alone", engine, MAX_ENGINE_RATIO),
        ("Memory", memory, MAX_MEMORY_RATIO),
    ]
    for name, ratio, most in checks:
        print(f"{name}: {ratio:.1f}× (at most {most}×){'' if ratio <= most else ' MISSED'}")
    return int(any(ratio > most for _, ratio, most in checks))


def _step(name: str, copies: int, path: Path) -> list[str]:
    """Each is a process of its own, since a child's peak memory starts from its parent's."""
    return [sys.executable, __file__, "--step", name, str(copies), str(path)]


def _cost(copies: int, path: Path) -> tuple[float, float, float, float]:
    cpu_s, peak_mb = measure(_step("run", copies, path))
    summary, manifest = (
        json.loads((path.with_suffix("") / f"{n}.json").read_text()) for n in ("summary", "manifest")
    )
    return summary["completed"], cpu_s, manifest["timings"]["engine_cpu_s"], peak_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.step:
        sys.exit(main(arguments.rounds))
    name, copies, path = arguments.step
    sys.exit(guarded(lambda: {"make": make_trace, "run": run}[name](int(copies), Path(path))))
