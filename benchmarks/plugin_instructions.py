"""The load of plugin.py, counted in machine instructions. Run it with vLLM's Python. It needs Valgrind.

Other work on the machine does not change a count. But a count leaves out cache misses, which a time includes.
"""

import argparse
import gc
import logging
import os
import re
import shutil
import sys
import tempfile
from collections import deque
from pathlib import Path
from subprocess import run
from typing import Any

from plugin import MAX_OVERHEAD, REGIMES, RUNNING, Load, Regime, misses

from cascade.files import FORMAT_VERSION, write_json
from cascade.live.virtual_case import offline_environment

ROUNDS, ROUND_STEPS = 2, 250


class PreparedLoad(Load):
    """Makes its requests ahead, so that their hashing is not counted."""

    _ahead: deque[Any] | None = None

    def prepare(self, requests: int) -> None:
        self._ahead = deque([self._request() for _ in range(requests)])

    def _request(self) -> Any:
        if self._ahead is None:
            return super()._request()
        request = self._ahead.popleft()
        request.arrival_time = self.engine.now_s
        return request


def instructions_so_far(folder: Path) -> int:
    """Cachegrind writes a count only as a process ends, and a fork inherits its parent's."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return int(re.findall(rb"^summary: (\d+)", (folder / str(child)).read_bytes(), re.MULTILINE)[0])


def count(regime: Regime | None, waiting: int, folder: Path) -> list[float]:
    """Return the instructions a step, in each round. A step here also makes up the model's output.

    Empty slots would hide the overhead, so each count is scaled to a full server, as if all of it grew with that.
    """
    load = PreparedLoad(regime, waiting)
    load.prepare(ROUNDS * ROUND_STEPS)
    gc.freeze()  # as vLLM does
    before, rounds = instructions_so_far(folder), []
    for _ in range(ROUNDS):
        running = 0
        for _ in range(ROUND_STEPS):
            load.step()
            running += len(load.engine.scheduler.running)
        after = instructions_so_far(folder)
        rounds.append((after - before) * RUNNING / running)
        before = after
    return rounds


def measure(waiting: int, folder: Path) -> dict[str, dict[str, float]]:
    stock, rows = count(None, waiting, folder), {}
    for name, regime in REGIMES.items():
        ours = count(regime, waiting, folder)
        by_round = [mine / theirs - 1 for mine, theirs in zip(ours, stock, strict=True)]
        rows[name] = {
            "stock_instructions": sum(stock) / ROUNDS,
            "overhead": sum(ours) / sum(stock) - 1,
            "least": min(by_round),
            "most": max(by_round),
        }
        line = (
            "stock {stock_instructions:,.0f} a step, added {overhead:.1%} (rounds {least:.1%} to {most:.1%})"
        )
        print(f"{waiting:>6} waiting, {name}: {line.format(**rows[name])}", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks/plugin_instructions.json"))
    parser.add_argument("--waiting", type=int, nargs="+", default=list(MAX_OVERHEAD))
    parser.add_argument("--counts", type=Path, help=argparse.SUPPRESS)  # set once it runs under Valgrind
    arguments = parser.parse_args()
    if arguments.counts:
        logging.disable(logging.WARNING)
        results = {waiting: measure(waiting, arguments.counts) for waiting in arguments.waiting}
        missed = misses(results)
        write_json(arguments.out, {"format_version": FORMAT_VERSION, "waiting": results, "missed": missed})
        sys.exit("\n".join(missed) or 0)
    if not shutil.which("valgrind"):
        sys.exit(
            "error: counting instructions needs Valgrind: `apt install valgrind`, or time with plugin.py"
        )
    with tempfile.TemporaryDirectory() as folder:
        tool = ["--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={folder}/%p"]
        command = [
            "valgrind",
            *tool,
            f"--log-file={folder}/log",
            sys.executable,
            *sys.argv,
            f"--counts={folder}",
        ]
        variables = offline_environment() | {"PROMETHEUS_MULTIPROC_DIR": folder, "PYTHONHASHSEED": "0"}
        sys.exit(run(command, env=os.environ | variables).returncode)


if __name__ == "__main__":
    main()
