"""Our CPU time beside Dynamo replay's, in one run. docs/performance.md has the method and the figures."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from cascade.traces.catalogue import CATALOGUE

ROUNDS = 5
DYNAMO_PYTHON = Path(".venv-dynamo/bin/python")
DYNAMO_ENGINE = {
    "block_size": 512,
    "num_gpu_blocks": 7680,
    "max_num_seqs": 128,
    "max_num_batched_tokens": 512,
    "enable_prefix_caching": True,
}
OFFLINE = {"OTEL_SDK_DISABLED": "true", "HF_HUB_OFFLINE": "1"}


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    requests: int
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


def dynamo(trace: Path, out: Path) -> Cost:
    command = [str(DYNAMO_PYTHON), "-m", "dynamo.replay", str(trace), "--replay-mode", "offline"]
    command += ["--num-workers", "8", "--router-mode", "round_robin", "--trace-block-size", "512"]
    command += ["--report-json", str(out / "dynamo.json"), "--extra-engine-args", json.dumps(DYNAMO_ENGINE)]
    return Cost(*measure(command), json.loads((out / "dynamo.json").read_text())["completed_requests"])


def ours(overrides: str, out: Path) -> Cost:
    cost = measure([sys.executable, "-m", "cascade", "simulate", *overrides.split(), f"out={out}"])
    summary, manifest = (json.loads((out / f"{name}.json").read_text()) for name in ("summary", "manifest"))
    return Cost(*cost, summary["completed"], manifest["timings"]["engine_cpu_s"])


def main() -> int:
    trace = CATALOGUE["mooncake"].files[0].find()
    if trace is None:
        sys.exit("The benchmark needs the Mooncake trace: run `cascade fetch datasets=[mooncake]`.")
    like_dynamo = "trace=mooncake model=llama3_70b policy=fcfs cluster.instances=8 cluster.router=round_robin"
    cases = {
        "Cascade, Mooncake": f"{like_dynamo} memory.dram_gb=0 memory.nvme_gb=0",
        "Cascade, Mixed on Qwen": "trace=mixed model=qwen25_72b policy=cascade cluster.instances=9",
        "Cascade, Mixed on 70B": "trace=mixed model=llama3_70b policy=cascade cluster.instances=9",
    }
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        # Interleaved, so that a slow spell hits all alike. The first round only warms the caches.
        rounds = [
            [dynamo(trace, out), *(ours(case, out) for case in cases.values())] for _ in range(ROUNDS + 1)
        ]
    costs = [Cost(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds[1:], strict=True)]

    print(
        f"Medians of {ROUNDS} rounds; {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    for name, cost in zip(["Dynamo replay, Mooncake", *cases], costs, strict=True):
        engine = "" if cost is costs[0] else f", engine {cost.engine_cpu_s:.2f} CPU-s"
        print(
            f"{name:<24} {cost.requests:>7,} requests, {cost.cpu_s:.2f} CPU-s, {cost.peak_mb:.0f} MB{engine}"
        )
    peer, mooncake, *mixed = costs
    checks = [
        ("Dynamo's CPU over ours, on Mooncake", peer.cpu_s / mooncake.cpu_s, 3),
        ("Dynamo's CPU on Mooncake over ours on Mixed", min(peer.cpu_s / cost.cpu_s for cost in mixed), 1),
        ("1 GB over our peak memory on Mixed", min(1000 / cost.peak_mb for cost in mixed), 1),
        (
            "Our engine's requests a CPU-second on Mixed over Dynamo's",
            min(cost.requests / cost.engine_cpu_s for cost in mixed) / (peer.requests / peer.cpu_s),
            100,
        ),
    ]
    for name, ratio, target in checks:
        print(f"{name}: {ratio:.1f}× (target {target}×){'' if ratio >= target else ' MISSED'}")
    return int(any(ratio < target for _, ratio, target in checks))


if __name__ == "__main__":
    sys.exit(main())
