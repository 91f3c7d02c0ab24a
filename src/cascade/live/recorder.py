"""Stock vLLM's schedulers and the plug-in's, which also write down each step's batch and times."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec
import vllm
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

from cascade.config.schema import ModelConfig
from cascade.files import write_json
from cascade.live.recording import (
    CONFIG_KEY,
    ENGINE_FILE,
    FOLDER_VARIABLE,
    STEPS_FILE,
    EngineInfo,
    Step,
    StepTimer,
)
from cascade.serving import scheduler as plugin


class Recorder(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        folder = Path(self.vllm_config.additional_config.get(CONFIG_KEY) or os.environ[FOLDER_VARIABLE])
        write_json(folder / ENGINE_FILE, self._describe())
        self._steps_file = (folder / STEPS_FILE).open("wb", buffering=0)
        self._timer = StepTimer()

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        started_s = time.monotonic()
        output = super().schedule(*args, **kwargs)
        step = Step([], [], started_s)
        for request_id, tokens in output.num_scheduled_tokens.items():
            request = self.requests[request_id]
            before = request.num_computed_tokens - tokens
            drafts = len(output.scheduled_spec_decode_tokens.get(request_id, ()))
            if tokens == 1 + drafts and before >= request.num_prompt_tokens:
                step.contexts.append(before)
            else:
                step.chunks.append((tokens, before))
        self._timer.scheduled(step)
        return output

    def get_grammar_bitmask(self, *args: Any, **kwargs: Any) -> Any:
        """The engine asks for this as soon as it has launched a step's forward pass."""
        self._timer.launched(time.monotonic())
        return super().get_grammar_bitmask(*args, **kwargs)

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        output_s = time.monotonic()
        outputs = super().update_from_output(*args, **kwargs)
        step = self._timer.ended(output_s, time.monotonic(), self.has_unfinished_requests())
        self._steps_file.write(msgspec.json.encode(step) + b"\n")
        return outputs

    def _describe(self) -> EngineInfo:
        model = self.vllm_config.model_config
        shape, dtype = model.hf_text_config, str(model.dtype).removeprefix("torch.")
        unquantized: Any = "float32" if dtype == "float32" else "bfloat16"  # float16 is as wide
        return EngineInfo(
            vllm_version=vllm.__version__,
            model=ModelConfig(
                name=Path(model.model).name,
                config=None,
                tensor_parallel=self.parallel_config.tensor_parallel_size,
                layers=shape.num_hidden_layers,
                hidden_size=model.get_hidden_size(),
                intermediate_size=getattr(shape, "intermediate_size", 4 * model.get_hidden_size()),
                heads=shape.num_attention_heads,
                kv_heads=model.get_total_num_kv_heads(),
                head_dim=model.get_head_size(),
                vocab_size=model.get_vocab_size(),
                context_tokens=model.max_model_len,
                paper=None,
            ),
            weight_dtype=model.quantization or dtype,
            kv_cache_dtype="fp8" if self.cache_config.cache_dtype.startswith("fp8") else unquantized,
            # vLLM keeps one block for itself.
            hbm_tokens=(self.kv_cache_config.num_blocks - 1) * self.block_size,
        )


class AsyncRecorder(Recorder, AsyncScheduler):
    pass


class PluginRecorder(Recorder, plugin.Scheduler):
    pass


class AsyncPluginRecorder(Recorder, plugin.AsyncScheduler):
    pass
