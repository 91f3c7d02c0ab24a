"""The files in which vLLM's environment hands its measurements to the profiler."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from cascade.config.schema import ModelConfig
from cascade.live.launch import ENV_FLAG, uses_gpu
from cascade.serving.settings import PATH_VARIABLE
from cascade.sim.step_time import StepTime

# Either names the folder to write to. A temporary one in --additional-config makes vLLM compile afresh.
FOLDER_VARIABLE, CONFIG_KEY = "CASCADE_RECORDING", "cascade_recording"
ENGINE_FILE, STEPS_FILE = "engine.json", "steps.jsonl"
_SAMPLING_S = 1e-3  # assumed to cover the launch of a step's sampling, which the scheduler cannot see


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

    def modelled_s(self, step_time: StepTime) -> float:
        """Return the time that the simulator gives this batch."""
        tokens = sum(chunk for chunk, _ in self.chunks)
        pairs = sum(chunk * (prefix + chunk / 2) for chunk, prefix in self.chunks)
        prefix_tokens = pairs / max(tokens, 1) - tokens / 2  # of one chunk with as many attention pairs
        return float(step_time.step_s(tokens, prefix_tokens, len(self.contexts), sum(self.contexts)))


@dataclass
class _InFlight:
    step: Step
    launched_s: float | None = None
    overlap_s: float = 0.0  # how long its launch took, if an earlier step was in flight meanwhile


class StepTimer:
    """Times steps from what the scheduler sees: when each is scheduled, is launched, and gives its output.

    On a busy engine a step runs from the end of the last, which counts the work between the two. With async
    scheduling the engine launches a step before it collects the last one's output. If it then has no need to
    wait, that time went to the launch, and is charged to the step that was launched.
    """

    def __init__(self) -> None:
        self._in_flight: deque[_InFlight] = deque()
        self._busy_since_s: float | None = None

    def scheduled(self, step: Step) -> None:
        """Add a step, whose `start_s` is when its scheduling began."""
        self._in_flight.append(_InFlight(step))

    def launched(self, now_s: float) -> None:
        newest = self._in_flight[-1]
        newest.launched_s = now_s
        if len(self._in_flight) > 1:
            newest.overlap_s = now_s - newest.step.start_s

    def ended(self, output_s: float, now_s: float, busy: bool) -> Step:
        """Return the oldest step, timed. Its output came at `output_s`, and `busy` says whether more will follow."""
        oldest = self._in_flight.popleft()
        spent_s = now_s - (self._busy_since_s or oldest.step.start_s)
        following = self._in_flight[-1] if self._in_flight else None
        if following and following.launched_s and output_s - following.launched_s < _SAMPLING_S:
            spent_s += oldest.overlap_s - following.overlap_s
        self._busy_since_s = now_s if busy else None
        return Step(oldest.step.chunks, oldest.step.contexts, now_s - max(spent_s, oldest.overlap_s), now_s)


def recorder_flags(folder: Path, plugin_settings: Path | None = None) -> list[str]:
    """Return the launcher's flags to record into `folder`. With `plugin_settings` it also runs the plug-in."""
    name = f"{'Async' if uses_gpu() else ''}{'Plugin' if plugin_settings else ''}Recorder"
    flags = [f"--scheduler-cls=cascade.live.recorder.{name}", f"{ENV_FLAG}{FOLDER_VARIABLE}={folder}"]
    return [*flags, f"{ENV_FLAG}{PATH_VARIABLE}={plugin_settings}"] if plugin_settings else flags


def read_steps(folder: Path, after_s: float) -> list[Step]:
    """Read the recorded steps that computed anything and ended after `after_s`, on the monotonic clock."""
    steps = msgspec.json.Decoder(Step).decode_lines((folder / STEPS_FILE).read_bytes())
    return [step for step in steps if (step.chunks or step.contexts) and step.end_s > after_s]
