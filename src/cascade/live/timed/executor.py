"""A vLLM executor that loads and computes nothing. Each step takes the time that the simulator gives its batch.

The device is a timeline. A step starts once it has been submitted and the step before it has ended, and the engine
sleeps until that end only when it wants the tokens, as on a CUDA event. So late wake-ups do not add up.
"""

import itertools
import os
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from vllm.platforms.cpu import CpuPlatform
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

from cascade.errors import InputError
from cascade.live.recording import Step
from cascade.live.timed.simulated import FOLDER_VARIABLE, read_simulated
from cascade.live.timed.step_log import LOG_VARIABLE, StepTimes

# Each of these needs a worker that does real work.
_UNSUPPORTED = {
    "speculative_config": "speculative decoding",
    "kv_transfer_config": "KV connectors",
    "lora_config": "LoRA",
}
_WORKERS_ANSWERS = {"get_supported_tasks": ("generate",), "get_supported_kv_cache_layouts": ["LBHNC"]}


def _check_config(config: Any) -> None:
    for name, feature in _UNSUPPORTED.items():
        if getattr(config, name):
            raise InputError(f"the timed executor does not model {feature}")
    if config.parallel_config.pipeline_parallel_size > 1:
        raise InputError("the timed executor does not model pipeline parallelism")


# The CPU platform would fit the config to its kernels: it turns async scheduling off, and in 0.35 asks for Triton.
# vLLM imports this module before it calls the hook, in both the API server and the engine.
CpuPlatform.check_and_update_config = staticmethod(_check_config)


class _Request(NamedTuple):
    prompt_tokens: int
    token_id: int  # its whole reply repeats this one, so that no two replies share a block


class _Tokens(Future[ModelRunnerOutput]):
    """A step's output, which nobody gets before the step has ended."""

    def __init__(self, output: ModelRunnerOutput, times_s: tuple[float, float, float], log: BinaryIO) -> None:
        super().__init__()
        self._output, self._times_s, self._log = output, times_s, log

    def result(self, timeout: float | None = None) -> ModelRunnerOutput:
        if not self.done():
            submitted_s, start_s, end_s = self._times_s
            time.sleep(max(end_s - time.monotonic(), 0))
            times = StepTimes(submitted_s, start_s, end_s, time.monotonic())
            self._log.write(msgspec.json.encode(times) + b"\n")
            self.set_result(self._output)
        return super().result()


class TimedExecutor(Executor):
    """The class for --distributed-executor-backend. `python -m cascade.live.timed` sets all that it needs."""

    @classmethod
    def supports_async_scheduling(cls) -> bool:
        return True

    def _init_executor(self) -> None:
        self._step_time = read_simulated(Path(os.environ[FOLDER_VARIABLE])).system.step_time
        self._log = Path(os.environ.get(LOG_VARIABLE, os.devnull)).open("wb", buffering=0)  # noqa: SIM115
        self._busy_until_s = 0.0
        self._requests: dict[str, _Request] = {}
        # Special tokens come first or last in a vocabulary, and could end a reply.
        vocab_size = self.model_config.get_vocab_size()
        self._token_ids = itertools.cycle(range(vocab_size // 4, vocab_size // 2))

    def execute_model(self, scheduler_output: SchedulerOutput, non_block: bool = False) -> Any:
        """As on a GPU, a step that has tokens answers None at once, and `sample_tokens` has its output."""
        submitted_s = time.monotonic()
        step, output = self._read(scheduler_output)
        answer: Future[ModelRunnerOutput | None] = Future()
        if scheduler_output.total_num_scheduled_tokens:
            start_s = max(submitted_s, self._busy_until_s)
            self._busy_until_s = start_s + step.modelled_s(self._step_time)
            self._tokens = _Tokens(output, (submitted_s, start_s, self._busy_until_s), self._log)
            answer.set_result(None)
        else:
            answer.set_result(output)
        return answer if non_block else answer.result()

    def sample_tokens(self, grammar_output: Any, non_block: bool = False) -> Any:
        return self._tokens if non_block else self._tokens.result()

    def _read(self, batch: SchedulerOutput) -> tuple[Step, ModelRunnerOutput]:
        """Return the batch's shape, and a token for each request that it takes to its last known one."""
        step, sampled = Step([], []), {}
        for request_id, (computed, known) in self._progress(batch).items():
            request, tokens = self._requests[request_id], batch.num_scheduled_tokens[request_id]
            if tokens == 1 and computed >= request.prompt_tokens:
                step.contexts.append(computed)
            else:
                step.chunks.append((tokens, computed))
            sampled[request_id] = [request.token_id] if computed + tokens >= known else []
        fields: dict[str, Any] = {"req_ids": list(sampled), "sampled_token_ids": list(sampled.values())}
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:  # up to 0.33
            fields["req_id_to_index"] = {request_id: index for index, request_id in enumerate(sampled)}
        return step, ModelRunnerOutput(**fields)

    def _progress(self, batch: SchedulerOutput) -> dict[str, tuple[int, int]]:
        """Return how many of each request's tokens were computed before this step, and how many are known."""
        for request_id in batch.finished_req_ids:
            self._requests.pop(request_id, None)
        progress = {}
        for new in batch.scheduled_new_reqs:  # with vLLM's V2 model runner, resumed requests are among these
            request = _Request(len(new.prompt_token_ids), next(self._token_ids))
            self._requests.setdefault(new.req_id, request)
            progress[new.req_id] = new.num_computed_tokens, len(new.prefill_token_ids or new.prompt_token_ids)
        old = batch.scheduled_cached_reqs
        for request_id, computed, generated in zip(
            old.req_ids, old.num_computed_tokens, old.num_output_tokens, strict=True
        ):
            progress[request_id] = computed, self._requests[request_id].prompt_tokens + generated
        return progress

    # What vLLM asks of its workers as it starts.

    def get_kv_cache_specs(self) -> list[dict[str, Any]]:  # up to 0.33
        return [{"layer": kv.FullAttentionSpec(**self._layer_shape())}]

    def get_kv_cache_layer_configs(self) -> list[dict[str, Any]]:  # from 0.35
        spec = kv.AttentionSpec(**self._layer_shape())
        return [{"layer": managers.FullAttentionManager.layer_config(spec)}]

    def _layer_shape(self) -> dict[str, Any]:
        """Only the number of blocks bears on scheduling, so one small layer stands for all."""
        block_size, dtype = self.cache_config.block_size, self.model_config.dtype
        return {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": dtype}

    def determine_available_memory(self) -> list[int]:
        return [2**50]  # nothing is allocated, and --num-gpu-blocks-override sets the cache's size

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def collective_rpc(self, method: Any, *args: Any, **kwargs: Any) -> list[Any]:
        return [_WORKERS_ANSWERS.get(method)]

    def check_health(self) -> None:
        pass
