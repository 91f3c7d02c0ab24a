"""Timed engine steps, in the form that every profiler writes and the fit reads."""

import re
from pathlib import Path

import msgspec

from cascade.config.links import Link, Transfers
from cascade.config.schema import Count, EngineConfig, ModelConfig, NonNegative, Positive
from cascade.files import FORMAT_VERSION, read_json


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    source: str  # what the times rest on, short enough for a figure's caption
    package: str  # the software that gave them
    package_version: str
    system: str
    weight_dtype: str
    kv_cache_dtype: str
    model: ModelConfig
    seed: int


class Measured(msgspec.Struct, frozen=True, kw_only=True):
    """What a live engine shows besides its steps."""

    date: str
    cpu_cores: Count
    engine: EngineConfig
    hbm_tokens: Count
    request_overhead_ms: NonNegative
    dram: Link  # fitted to `transfers`
    nvme: Link
    transfers: Transfers


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """A row is one step: at most one prefill chunk, beside any number of decodes."""

    format_version: int = FORMAT_VERSION
    provenance: Provenance
    measured: Measured | None = None
    chunk_tokens: list[int]
    prefix_tokens: list[int]  # of the chunk's prompt, already in the KV cache
    decodes: list[int]
    context_tokens: list[int]  # summed over the decodes
    step_ms: list[Positive]

    def __post_init__(self) -> None:
        counts = (self.chunk_tokens, self.prefix_tokens, self.decodes, self.context_tokens)
        if any(len(column) != len(self.step_ms) for column in counts):
            raise ValueError("the profile's columns differ in length")
        if any(min(column, default=0) < 0 for column in counts):
            raise ValueError("the profile holds a negative count")

    def settings(self) -> dict[str, object]:
        """Return the config keys whose values follow from the profile, with those values."""
        origin, measured = self.provenance, self.measured
        model = msgspec.structs.asdict(origin.model) | {"name": _plain(origin.model.name)}
        no_settings = ("config", "paper", "checkpoint")
        settings = {f"model.{key}": value for key, value in model.items() if key not in no_settings}
        settings |= {"hardware.name": _plain(origin.system), "hardware.kv_cache_dtype": origin.kv_cache_dtype}
        if measured is None:
            return settings
        return settings | {
            "hardware.request_overhead_ms": measured.request_overhead_ms,
            "engine.token_budget": measured.engine.token_budget,
            "engine.max_seqs": measured.engine.max_seqs,
            "engine.async_scheduling": measured.engine.async_scheduling,
            "memory.dram_gb_s": measured.dram.gb_s,
            "memory.dram_latency_ms": measured.dram.latency_ms,
            "memory.nvme_gb_s": measured.nvme.gb_s,
            "memory.nvme_latency_ms": measured.nvme.latency_ms,
        }


def read_profile(path: str) -> Profile:
    return read_json(Path(path).expanduser(), Profile)


def _plain(name: str) -> str:
    """Replace the characters that a command-line override cannot hold."""
    return re.sub(r"[^A-Za-z0-9.-]+", "_", name)
