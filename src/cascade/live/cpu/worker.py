"""vLLM's CPU worker, for `--worker-cls`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec
from vllm.v1.worker.cpu_worker import CPUWorker

from cascade.errors import InputError
from cascade.live.cpu import attention
from cascade.live.cpu.offload import CopyingWorker


class Worker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _substitute_kernels()
        super().__init__(*args, **kwargs)

    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        for name, layer in self.get_model().named_modules():
            if hasattr(layer, "cpu_linear") and torch.backends.mkldnn.is_available():
                layer.cpu_linear = _packed_linear(layer.weight)
            if hasattr(layer, "impl") and not _is_plain_attention(layer.impl):
                raise InputError(f"{name}: the substituted CPU kernels do only full causal attention")


def _substitute_kernels() -> None:
    compiled: Any = torch.ops._C
    compiled.init_cpu_memory_env = lambda numa_nodes: None
    compiled.compute_slot_mapping_kernel_impl = attention.map_slots
    compiled.greedy_argmax = lambda logits: logits.argmax(-1)
    compiled.fused_gumbel_argmax = _sample
    _custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: attention.Plan()
    _custom_ops.cpu_attn_reshape_and_cache = attention.write_cache
    _custom_ops.cpu_attention_with_kv_cache = attention.attend
    # The compiled attention needs blocks of 32 tokens. Ours also takes a GPU's 16.
    CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(lambda *_, **__: [MultipleOf(16)])
    CPUOffloadingSpec.get_worker = lambda spec, caches: CopyingWorker(spec, caches)


def _sample(logits: Tensor, seeds: Tensor) -> Tensor:
    draws = (
        torch.multinomial(row, 1, generator=torch.Generator().manual_seed(seed))
        for row, seed in zip(logits.softmax(-1), seeds.tolist(), strict=True)
    )
    return torch.cat(list(draws))


def _packed_linear(weight: Tensor) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    """Return a linear layer with its weights laid out for oneDNN, as in vLLM's CPU build. It nearly halves a step."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    return lambda x, _, bias: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def _is_plain_attention(impl: Any) -> bool:
    extras = impl.alibi_slopes is not None or impl.sinks is not None or impl.logits_soft_cap
    return impl.attn_type == "decoder" and impl.sliding_window == -1 and not extras
