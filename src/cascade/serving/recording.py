"""The files in which vLLM's environment hands its measurements to the profiler."""

from typing import Literal

import msgspec

from cascade.config import ModelConfig

CONFIG_KEY = "cascade_recording"  # in --additional-config, the folder to write to
ENGINE_FILE, STEPS_FILE = "engine.json", "steps.jsonl"


class Engine(msgspec.Struct, frozen=True, kw_only=True):
    vllm_version: str
    model: ModelConfig
    weight_dtype: str
    kv_cache_dtype: Literal["fp8", "bfloat16", "float32"]
    hbm_tokens: int


class Step(msgspec.Struct, frozen=True, array_like=True):
    chunks: list[tuple[int, int]]  # tokens, and the prefix before them
    contexts: list[int]  # of the decodes
    start_s: float = 0.0
    end_s: float = 0.0


class Transfers(msgspec.Struct, frozen=True, kw_only=True):
    """Median times by size."""

    device: str
    on_gpu: bool
    size_bytes: list[int]
    dram_ms: list[float]  # to the device
    nvme_ms: list[float]  # to DRAM
