"""Real vLLM on the timed executor. It needs no model, and starts in about 20 CPU-s."""

from contextlib import contextmanager
from pathlib import Path

from cascade.cli.main import main
from cascade.live import server

# By release.
PYTHONS = {
    "0.33": Path(__file__).parents[2] / ".venv-vllm/bin/python",
    "0.35": Path(__file__).parents[2] / ".venv-vllm-newest/bin/python",
}
# One instance as a timed server runs it, with steps so long that a busy machine hardly shows.
SLOW_INSTANCE = [
    *("hardware=linear", "hardware.base_ms=40", "hardware.per_token_ms=0.2", "engine.async_scheduling=true"),
    *("cluster.instances=1", "memory.dram_gb=0", "memory.nvme_gb=0"),
]


@contextmanager
def timed_server(folder, overrides, arguments=(), release="0.33"):
    """Simulate `overrides` into `folder`, serve that instance with its scheduler.json, and yield the port.

    `arguments` go to vLLM, and win: `--additional-config={"cascade": FILE}` runs any other scheduler.json.
    `cascade replay server.url=...` takes the same `overrides`.
    """
    assert main(["simulate", *overrides, f"out={folder}"]) == 0
    command = ["cascade.live.timed", str(folder), *arguments]
    with server.started(str(PYTHONS[release]), command, Path(folder, "vllm.log")) as port:
        yield port
