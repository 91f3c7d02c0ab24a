"""Runs vLLM's real scheduler and KV cache manager with no model: a step takes the time that a formula gives.

`python -m cascade.live.virtual_clock CASES.json RUNS.json` replays cases for the oracle, in vLLM's Python.
"""

import json
import logging
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import torch
from prometheus_client import REGISTRY
from vllm import config as vllm
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from cascade.files import write_json
from cascade.live.virtual_case import Case, Run, Runs, Server
from cascade.serving.settings import FILE_NAME
from cascade.serving.targets import CLASS_KEY, TENANT_KEY
from cascade.traces.tree import BLOCK_TOKENS

_CONTEXT_TOKENS = 32_768
_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 2**20,
    "max_position_embeddings": _CONTEXT_TOKENS,
}


class VirtualEngine:
    def __init__(self, server: Server, kv_transfer: Any = None, **scheduler_options: Any) -> None:
        init_none_hash(sha256)
        self.server = server
        self.now_s = 0.0
        self.scheduler = _scheduler(server, kv_transfer, scheduler_options, self.customize)
        self.scheduler.clock = lambda: self.now_s
        self._hasher = get_request_block_hasher(BLOCK_TOKENS, sha256)
        self.busy_until_s = 0.0  # when the last step that has been scheduled ends
        self.in_flight: deque[tuple[float, SchedulerOutput, ModelRunnerOutput]] = deque()

    def customize(self, config: Any, groups: list[Any]) -> None:
        """A subclass may change vLLM's config and its groups of layers here, before the scheduler is made."""

    def request(
        self,
        number: int,
        prompt: list[int],
        output_tokens: int,
        arrival_s: float,
        xargs: Any = None,
        **fields: Any,
    ) -> Request:
        params = SamplingParams(max_tokens=output_tokens, ignore_eos=True, extra_args=xargs)
        return Request(
            str(number), prompt, params, None, arrival_time=arrival_s, block_hasher=self._hasher, **fields
        )

    def step(self) -> SchedulerOutput:
        """Schedule a step, and wait as vLLM's engine core does."""
        output = self.launch()
        self.wait()
        return output

    def launch(self) -> SchedulerOutput:
        output = self.scheduler.schedule()
        sampled = self.execute(output)
        self.in_flight.append((self.busy_until_s, output, sampled))
        return output

    def wait(self) -> None:
        """Take in the steps that end before the next is scheduled. With async scheduling, one may still run."""
        while len(self.in_flight) > (self.server.async_scheduling and self.scheduler.has_requests()):
            end_s, output, sampled = self.in_flight.popleft()
            self.now_s = max(self.now_s, end_s)
            self.scheduler.update_from_output(output, sampled)

    def execute(self, output: SchedulerOutput) -> ModelRunnerOutput:
        """Queue the step behind the one in flight, and sample each request's own number, so no reply is shared."""
        if tokens := output.total_num_scheduled_tokens:
            step_s = (self.server.base_ms + self.server.per_token_ms * tokens) / 1e3
            self.busy_until_s = max(self.busy_until_s, self.now_s) + step_s
        ids = list(output.num_scheduled_tokens)
        fields: dict[str, Any] = {
            "req_ids": ids,
            "sampled_token_ids": [
                [] if self.scheduler.requests[i].is_prefill_chunk else [int(i)] for i in ids
            ],
        }
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
            fields["req_id_to_index"] = {request_id: index for index, request_id in enumerate(ids)}
        return ModelRunnerOutput(**fields)


def replay(case: Case) -> Run:
    """Serve the case's requests to their end, on an engine of their own."""
    engine = VirtualEngine(case.server)
    requests = [
        engine.request(
            number,
            [block for block in each.block_ids for _ in range(BLOCK_TOKENS)][: each.input_tokens],
            each.output_tokens,
            each.arrival_s,
            {CLASS_KEY: each.class_name, TENANT_KEY: each.tenant or each.class_name},
            session_id=each.session_id,
        )
        for number, each in enumerate(case.requests)
    ]
    run = Run(batches=[], first_token_s=[0.0] * len(requests), finish_s=[0.0] * len(requests))
    arrivals = deque(requests)
    idle_steps, earlier_recalls = 0, _recalls()
    while arrivals or engine.scheduler.has_requests():
        if not engine.scheduler.has_requests():
            engine.now_s = max(engine.now_s, arrivals[0].arrival_time)
        while arrivals and arrivals[0].arrival_time <= engine.now_s:
            engine.scheduler.add_request(arrivals.popleft())
        batch = {int(number): tokens for number, tokens in engine.launch().num_scheduled_tokens.items()}
        idle_steps = 0 if batch else idle_steps + 1
        if idle_steps > len(requests) + 2:  # an empty step follows each end, or with async scheduling two
            raise RuntimeError("the scheduler has requests, but schedules none")
        if batch and case.record_batches:
            run.batches.append(batch)
            run.kv_cache_usage.append(engine.scheduler.kv_cache_manager.usage)
        for number in batch:
            run.finish_s[number] = engine.busy_until_s
            if not run.first_token_s[number] and not requests[number].is_prefill_chunk:
                run.first_token_s[number] = engine.busy_until_s
        engine.wait()
    run.preemptions = sum(request.num_preemptions for request in requests)
    run.recalls = _recalls() - earlier_recalls
    return run


def _recalls() -> int:
    return int(REGISTRY.get_sample_value("cascade:preemptions_total", {"state": "dispatched"}) or 0)


def _scheduler(
    server: Server, kv_transfer: Any, options: dict[str, Any], customize: Callable[[Any, list[Any]], None]
) -> Any:
    blocks = (
        server.hbm_tokens // BLOCK_TOKENS * len(server.windows) + 1
    )  # vLLM keeps one back as its null block
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(_MODEL))
        if server.settings:
            write_json(folder / FILE_NAME, server.settings)
            kind = "AsyncScheduler" if server.async_scheduling else "Scheduler"
            options = {"scheduler_cls": f"cascade.serving.{kind}"} | options
        config = vllm.VllmConfig(
            device_config=vllm.DeviceConfig(device="cpu"),
            model_config=vllm.ModelConfig(model=name, dtype="float32", skip_tokenizer_init=True),
            cache_config=vllm.CacheConfig(
                block_size=BLOCK_TOKENS, enable_prefix_caching=server.prefix_caching
            ),
            scheduler_config=vllm.SchedulerConfig(
                max_num_seqs=server.max_seqs,
                max_num_batched_tokens=server.token_budget,
                max_model_len=_CONTEXT_TOKENS,
                is_encoder_decoder=False,
                async_scheduling=False,
                **options,
            ),
            kv_transfer_config=kv_transfer,
            additional_config={"cascade": str(folder / FILE_NAME)},
        )
        # Set afterwards, since a platform with no GPU may turn it off.
        config.scheduler_config.async_scheduling = server.async_scheduling
        config.cache_config.num_gpu_blocks = blocks
        groups = [_layer_group(config, f"layer {n}", window) for n, window in enumerate(server.windows)]
        customize(config, groups)
        return config.scheduler_config.get_scheduler_cls()(
            vllm_config=config,
            kv_cache_config=kv.KVCacheConfig(num_blocks=blocks, kv_cache_tensors=[], kv_cache_groups=groups),
            structured_output_manager=StructuredOutputManager(config),
            block_size=BLOCK_TOKENS,
        )


def _layer_group(config: Any, name: str, window_tokens: int) -> Any:
    shape = {"block_size": BLOCK_TOKENS, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    window = {"sliding_window": window_tokens} if window_tokens else {}
    if hasattr(kv, "KVCacheLayerConfig"):  # from 0.35
        manager = managers.SlidingWindowManager if window else managers.FullAttentionManager
        return kv.KVCacheGroup.from_layers({name: manager.layer_config(kv.AttentionSpec(**shape), **window)})
    managers.register_all_kvcache_specs(config)
    spec = kv.SlidingWindowSpec if window else kv.FullAttentionSpec
    return kv.KVCacheGroupSpec([name], spec(**shape, **window))


if __name__ == "__main__":
    # vLLM has much to say about this machine, none of which bears on scheduling.
    logging.disable(logging.WARNING)
    cases = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=list[Case])
    Path(sys.argv[2]).write_bytes(
        msgspec.json.encode(Runs(version("vllm"), [replay(case) for case in cases]))
    )
