"""Timed engine steps, in the form that every profiler writes and the fit reads."""

import msgspec

from cascade.config import ModelConfig, Positive
from cascade.files import FORMAT_VERSION


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    source: str  # what the times rest on, short enough for a figure's caption
    package: str  # the software that gave them
    package_version: str
    system: str
    weight_dtype: str
    kv_cache_dtype: str
    model: ModelConfig
    seed: int


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """A row is one step: at most one prefill chunk, beside any number of decodes."""

    format_version: int = FORMAT_VERSION
    provenance: Provenance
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
