"""The files in which vLLM's environment hands its measurements to the profiler."""

import json
from pathlib import Path
from typing import Literal

import msgspec

from cascade.config.schema import ModelConfig
from cascade.live.launch import uses_gpu

CONFIG_KEY = "cascade_recording"  # in --additional-config, the folder to write to
ENGINE_FILE, STEPS_FILE = "engine.json", "steps.jsonl"


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a running vLLM engine reports of its model and its memory."""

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


def recorder_flags(folder: Path, plugin_settings: Path | None = None) -> list[str]:
    """Return the flags that make vLLM record into `folder`. With `plugin_settings` it also runs the plug-in."""
    name = f"{'Async' if uses_gpu() else ''}{'Plugin' if plugin_settings else ''}Recorder"
    config = {CONFIG_KEY: str(folder)} | ({"cascade": str(plugin_settings)} if plugin_settings else {})
    return [f"--scheduler-cls=cascade.live.recorder.{name}", f"--additional-config={json.dumps(config)}"]


def read_steps(folder: Path, after_s: float) -> list[Step]:
    """Read the recorded steps that computed anything and ended after `after_s`, on the monotonic clock."""
    steps = msgspec.json.Decoder(Step).decode_lines((folder / STEPS_FILE).read_bytes())
    return [step for step in steps if (step.chunks or step.contexts) and step.end_s > after_s]
