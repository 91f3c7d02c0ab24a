"""Profile a real vLLM engine, on whatever device it finds."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.optimize import nnls

from cascade.config.links import Link, Transfers
from cascade.errors import InputError
from cascade.files import read_json
from cascade.live import server
from cascade.live.client import Endpoint, Reply, connect
from cascade.live.launch import uses_gpu
from cascade.live.prompts import TOKEN_IDS
from cascade.live.recording import ENGINE_FILE, EngineInfo, Step, read_steps, recorder_flags
from profiling.profile import Measured, Profile, Provenance


def profile_engine(
    live: server.LiveEngine, seed: int, folder: Path, first: Callable[[str], None] = lambda url: None
) -> Profile:
    """Start a server, and time its steps and its transfers. `folder` gets its log, and is on the disk that is timed.

    `first` is called with the server's URL before the measurements begin.
    """
    with tempfile.TemporaryDirectory() as scratch:
        flags = recorder_flags(Path(scratch))
        with server.running(live.server, live.engine, flags, folder / "server.log") as port:
            first(server.url(port))
            alone = asyncio.run(_sweep(Endpoint(url=server.url(port)), live, seed))
        return _read_recording(Path(scratch), alone, live, seed, folder)


def _read_recording(
    recording: Path, alone: list[Reply], live: server.LiveEngine, seed: int, folder: Path
) -> Profile:
    found = read_json(recording / ENGINE_FILE, EngineInfo)
    worked = read_steps(recording, after_s=alone[0].sent_s)
    transfers = _time_transfers(live.server.python, folder)
    steps = [step for step in worked if len(step.chunks) <= 1]
    kernels = "" if transfers.on_gpu else " with substituted CPU kernels"
    return Profile(
        provenance=Provenance(
            source=f"measured on real vLLM {found.vllm_version}{kernels} ({transfers.device})",
            package="vllm",
            package_version=found.vllm_version,
            system=transfers.device,
            weight_dtype=found.weight_dtype,
            kv_cache_dtype=found.kv_cache_dtype,
            model=found.model,
            seed=seed,
        ),
        measured=Measured(
            date=datetime.now(UTC).date().isoformat(),
            cpu_cores=len(os.sched_getaffinity(0)),
            engine=replace(live.engine, async_scheduling=uses_gpu()),  # as the recorder ran
            hbm_tokens=found.hbm_tokens,
            request_overhead_ms=_request_overhead_ms(alone, worked),
            # Each GPU of an instance loads its own part of a block, over a link of its own.
            dram=fit_link(transfers.size_bytes, transfers.dram_ms, found.model.tensor_parallel),
            nvme=fit_link(transfers.size_bytes, transfers.nvme_ms),
            transfers=transfers,
        ),
        chunk_tokens=[sum(tokens for tokens, _ in step.chunks) for step in steps],
        prefix_tokens=[sum(prefix for _, prefix in step.chunks) for step in steps],
        decodes=[len(step.contexts) for step in steps],
        context_tokens=[sum(step.contexts) for step in steps],
        step_ms=[round(1e3 * (step.end_s - step.start_s), 3) for step in steps],
    )


def fit_link(size_bytes: list[int], times_ms: list[float], lanes: int = 1) -> Link:
    """Fit time = latency + size / bandwidth (Eq. 6) on relative error. `lanes` such links work in parallel."""
    terms = np.column_stack([np.ones(len(size_bytes)), np.array(size_bytes) / 1e6])
    (latency_ms, ms_per_mb), _ = nnls(terms / np.array(times_ms)[:, None], np.ones(len(times_ms)))
    return Link(latency_ms=float(f"{latency_ms:.4g}"), gb_s=float(f"{lanes / ms_per_mb:.4g}"))


async def _sweep(endpoint: Endpoint, live: server.LiveEngine, seed: int) -> list[Reply]:
    """Keep 1, 2, 4... requests of random shapes in flight. Returns the replies to those that ran alone."""
    rng, engine, context_tokens = np.random.default_rng(seed), live.engine, live.server.context_tokens
    cached = rng.integers(*TOKEN_IDS, context_tokens // 2).tolist()
    levels = sorted({min(2**power, engine.slots) for power in range(engine.slots.bit_length() + 1)})

    def up_to(limit: int) -> int:
        return round(float(limit ** rng.random()))

    async with connect(endpoint) as client:

        async def ask(prompt: list[int], output_tokens: int) -> Reply:
            reply = await client.complete(prompt, output_tokens, {})
            if reply.error:
                raise InputError(f"a request failed while profiling: {reply.error}")
            return reply

        async def keep_asking(level: int, until_s: float) -> list[Reply]:
            # Longer answers at higher levels, or the requests would queue and not decode together.
            max_new, max_output = (
                min(n, context_tokens // 4) for n in (8 * engine.token_budget, 8 + 2 * level)
            )
            replies: list[Reply] = []
            while not replies or time.monotonic() < until_s:
                new = rng.integers(*TOKEN_IDS, up_to(max_new)).tolist()
                replies.append(await ask(cached[: up_to(len(cached))] + new, up_to(max_output)))
            return replies

        await ask(cached, 2)
        by_level = []
        for level in levels:
            until_s = time.monotonic() + live.duration_s / len(levels)
            by_level.append(await asyncio.gather(*(keep_asking(level, until_s) for _ in range(level))))
    return by_level[0][0]


def _request_overhead_ms(alone: list[Reply], steps: list[Step]) -> float:
    """Return the median time that a lone request's client waits beyond the engine's steps."""

    def overhead_s(reply: Reply) -> float:
        own = [step for step in steps if reply.sent_s < (step.start_s + step.end_s) / 2 < reply.last_token_s]
        return reply.last_token_s - reply.sent_s - sum(step.end_s - step.start_s for step in own)

    return round(max(1e3 * statistics.median(map(overhead_s, alone)), 0.0), 3)


def _time_transfers(python: str, folder: Path) -> Transfers:
    done = subprocess.run([python, "-m", "cascade.live.transfers", folder], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"timing the transfers failed: {done.stderr.strip()[-500:]}")
    return msgspec.json.decode(done.stdout, type=Transfers)
