"""A vLLM server that lasts as long as a measurement."""

import http.client
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cascade.config.schema import Count, EngineConfig, Positive, Section
from cascade.errors import InputError
from cascade.traces.tree import BLOCK_TOKENS

_HOST = "127.0.0.1"
_START_S, _STOP_S = 3600, 60  # a first start may download and compile a large model
_LOG_TAIL_LINES = 5


class ServerConfig(Section, frozen=True):
    python: str
    model: str
    context_tokens: Count
    flags: list[str]


class LiveEngine(Section, frozen=True):
    """The schema of conf/live_engine.yaml."""

    server: ServerConfig
    engine: EngineConfig
    duration_s: Positive


def running(
    server: ServerConfig, engine: EngineConfig, flags: Sequence[str], log: Path
) -> AbstractContextManager[int]:
    """Start a model on its kernels, as `started` does."""
    arguments = [
        *("cascade.live.launch", server.model),
        f"--max-model-len={server.context_tokens}",
        f"--max-num-batched-tokens={engine.token_budget}",
        f"--max-num-seqs={engine.slots}",
        f"--block-size={BLOCK_TOKENS}",
        *server.flags,
        *flags,
    ]
    return started(server.python, arguments, log)


@contextmanager
def started(python: str, arguments: Sequence[str], log: Path, **variables: str) -> Iterator[int]:
    """Start vLLM on a free port of 127.0.0.1, yield the port once it answers, and stop it afterwards.

    `arguments` are a launcher's module and its own, and `variables` are added to its environment.
    Its output goes to `log`. If it does not start, InputError gives the end of that.
    """
    if not Path(python).is_file():
        raise InputError(f"{python} does not exist: run `make vllm-env`, or name a Python with vLLM")
    with socket.create_server((_HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
    command = [python, "-m", *arguments, f"--port={port}", "--disable-uvicorn-access-log"]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output, tempfile.TemporaryDirectory() as metrics:
        output.write(f"{shlex.join(command)}\n".encode())  # a rerun knows the log as its own by this
        output.flush()
        # Without this folder, /metrics leaves out what the engine's own process counts.
        environment = {**os.environ, **variables, "PROMETHEUS_MULTIPROC_DIR": metrics}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        try:
            _wait_until_up(process, port, log)
            yield port
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_S)
            process.kill()
            process.wait()


def url(port: int) -> str:
    return f"http://{_HOST}:{port}"


def get(port: int, path: str) -> str:
    connection = http.client.HTTPConnection(_HOST, port, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def _wait_until_up(process: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline_s = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline_s:
        with suppress(OSError):
            get(port, "/health")
            return
        time.sleep(0.25)
    lines = log.read_text(errors="replace").splitlines()
    causes = [line for line in lines if "Error: " in line] or lines
    raise InputError("\n".join([f"vLLM did not start; {log} has its log", *causes[-_LOG_TAIL_LINES:]]))
