"""Our CPU time beside Dynamo replay's on one file, in one run. docs/performance.md has the method."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

ROUNDS, RUNS_A_ROUND = 3, 4  # ours are so short that one run would catch a slow or a fast spell
MIN_RATIO, MIN_FIRST_READ_RATIO, MAX_MB = 40, 15, 500
DYNAMO_PYTHON = Path(".venv-dynamo/bin/python")
DYNAMO = """
import json, sys
from dynamo.replay import run_trace_replay
engine = dict(
    block_size=512, num_gpu_blocks=7680, max_num_seqs=128, max_num_batched_tokens=512, enable_prefix_caching=True
)
report = run_trace_replay(sys.argv[1], extra_engine_args=dict(engine=engine), num_workers=8, trace_block_size=512)
open(sys.argv[2], "w").write(json.dumps(report.summary))
"""
LIKE_DYNAMO = (
    *("model=llama3_70b", "policy=fcfs", "cluster.instances=8", "cluster.router=round_robin"),
    *(f"memory.hbm_tokens={7680 * 512}", "memory.dram_gb=0", "memory.nvme_gb=0"),
)
# It runs in a process of its own, since a child's peak memory starts from its parent's.
WRITE_MIXED = """
import sys, pathlib
from cascade.resolve import default_config
from cascade.traces.standin.export import write_mooncake
from cascade.traces.workloads import load_workload
write_mooncake(load_workload(default_config().trace, 0), pathlib.Path(sys.argv[1]))
"""
OFFLINE = {"OTEL_SDK_DISABLED": "true", "HF_HUB_OFFLINE": "1"}


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    work: tuple[int, int]  # the requests completed, and the tokens that they generated
    engine_cpu_s: float = float("nan")


def measure(command: list[str]) -> tuple[float, float]:
    """A whole process's user and system time, over all its threads, and its peak memory."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | OFFLINE)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def dynamo(trace: Path) -> Cost:
    report = trace.with_name("dynamo.json")
    cost = measure([str(DYNAMO_PYTHON), "-c", DYNAMO, str(trace), str(report)])
    summary = json.loads(report.read_text())
    return Cost(*cost, (summary["completed_requests"], summary["total_output_tokens"]))


def ours(trace: Path) -> Cost:
    out = trace.with_name("out")
    cost = measure(
        [sys.executable, "-m", "cascade", "simulate", *LIKE_DYNAMO, f"trace.path={trace}", f"out={out}"]
    )
    summary, manifest = (json.loads((out / f"{name}.json").read_text()) for name in ("summary", "manifest"))
    return Cost(*cost, (summary["completed"], summary["output_tokens"]), manifest["timings"]["engine_cpu_s"])


def first_and_again(trace: Path) -> tuple[Cost, Cost]:
    """Our run on a file that the cache has never seen, and our next one."""
    for folder in ("traces", "checksums"):
        for file in Path(os.environ["CASCADE_CACHE"], folder).glob("*"):
            file.unlink()
    return ours(trace), ours(trace)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CASCADE_CACHE"], trace = f"{folder}/cache", Path(folder, "mixed.jsonl")
        measure([sys.executable, "-c", WRITE_MIXED, str(trace)])
        ours(trace)  # compiles the engine and fits the model, as a user's very first run does
        peer, pairs = [], []
        for _ in range(ROUNDS):  # interleaved, so that a slow spell hits all alike
            pairs += [first_and_again(trace) for _ in range(RUNS_A_ROUND // 2)]
            peer.append(dynamo(trace))
            pairs += [first_and_again(trace) for _ in range(RUNS_A_ROUND // 2)]
    first, again = zip(*pairs, strict=True)
    if len(work := {cost.work for cost in (*peer, *first, *again)}) > 1:
        sys.exit(f"The simulators did different work: {work}")

    print(f"All of Mixed, {peer[0].work[0]:,} requests, in one file. Means, with their ranges.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    cpu_s = []
    for name, costs in {"Dynamo replay": peer, "Ours, first read": first, "Ours, again": again}.items():
        times_s, peak_mb = [cost.cpu_s for cost in costs], max(cost.peak_mb for cost in costs)
        engine = "" if costs is peer else f", engine {mean(cost.engine_cpu_s for cost in costs):.2f} CPU-s"
        cpu_s.append(mean(times_s))
        print(
            f"{name:<17}{cpu_s[-1]:6.2f} CPU-s ({min(times_s):.2f} to {max(times_s):.2f}), {peak_mb:,.0f} MB{engine}"
        )
    checks = [
        ("Dynamo's CPU over ours, on the first read", cpu_s[0] / cpu_s[1], MIN_FIRST_READ_RATIO),
        ("Dynamo's CPU over ours, again", cpu_s[0] / cpu_s[2], MIN_RATIO),
        (f"{MAX_MB} MB over our peak memory", MAX_MB / max(cost.peak_mb for cost in (*first, *again)), 1),
    ]
    for name, ratio, least in checks:
        print(f"{name}: {ratio:.1f}× (at least {least}×){'' if ratio >= least else ' MISSED'}")
    return int(any(ratio < least for _, ratio, least in checks))


if __name__ == "__main__":
    sys.exit(main())
