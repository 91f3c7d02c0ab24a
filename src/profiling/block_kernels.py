"""Time a step as the sum of the kernels that vLLM launches for the model's blocks, on one of its GPUs."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from cascade.config.checkpoint import (
    Block,
    Experts,
    Mlp,
    WeightDtype,
)
from cascade.config.schema import HardwareConfig, ModelConfig
from profiling import mixer_kernels
from profiling.kernel_tables import Kernel, Tables, encode
from profiling.matrices import Matrix, blocks_of, dtype_of, matrices
from profiling.mixer_kernels import MixerTimes

# Up to this many tokens, vLLM runs the shared expert beside the routed ones, which take longer.
OVERLAPPED_TOKENS = 256
# The library's tables for each precision: where the GPU computes in it, and where weights are widened first.
NATIVE_TABLES = {"bfloat16": ("bfloat16",), "fp8": ("fp8", "fp8_block"), "nvfp4": ("nvfp4",)}
WIDENED_EXPERTS = {"int4": ("int4_wo",), "mxfp4": ("w4a16_mxfp4",), "nvfp4": ("int4_wo",)}
WIDENED_GEMM = {
    "int4": "int4_wo",
    "mxfp4": "int4_wo",
    "nvfp4": "nvfp4_wo",
    "int8": "int8_wo",
    "fp8": "int8_wo",
}
# The library is slow to estimate those products, so it is asked only at these batch sizes.
WIDENED_TOKENS = tuple(2**power for power in range(15))
# A product small enough that a launch outside a CUDA graph would take far longer than its work.
CHECKED_MATRIX = Matrix(None, 2048, 2048)


class StepKernels:
    """The kernels of a step, sorted by what their time depends on. `notes` says where they are not measured."""

    def __init__(self, model: ModelConfig, hardware: HardwareConfig, tables: Tables) -> None:
        self._model, self._hardware, self._tables = model, hardware, tables
        self._notes: dict[str, None] = {}
        self._batch: list[Kernel] = []  # see all of the step's tokens as one batch
        self._shared: list[Kernel] = []
        self._widened: list[Kernel] = []
        self._mixers: list[MixerTimes] = []
        self._batch.append(self._all_reduce(1))  # of the embeddings
        for block in blocks_of(model):
            self._add(block)
        if (streams := model.checkpoint.residual_streams) > 1:
            self._batch += mixer_kernels.hyper_connections(streams, model)
        head = Matrix(None, model.vocab_size / model.tensor_parallel, model.hidden_size)
        logits = _gemm(head, 1).with_fields(quant_mode="bfloat16")
        self._batch_ms, self._shared_ms, self._logits_ms, widened_ms = (
            cache(partial(tables.prefill_ms, encode(kernels)))
            for kernels in (self._batch, self._shared, [logits], self._widened)
        )
        self._widened_ms = [widened_ms(tokens) for tokens in WIDENED_TOKENS]

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def step_ms(self, chunk_tokens: int, prefix_tokens: int, decodes: int, context_tokens: int) -> float:
        tokens = chunk_tokens + decodes
        ms = self._batch_ms(tokens) + self._logits_ms(decodes + (chunk_tokens > 0))
        if tokens > OVERLAPPED_TOKENS:
            ms += self._shared_ms(tokens)
        if self._widened:
            ms += float(np.interp(tokens, WIDENED_TOKENS, self._widened_ms))
        return ms + sum(
            each.step_ms(chunk_tokens, prefix_tokens, decodes, context_tokens) for each in self._mixers
        )

    def _add(self, block: Block) -> None:
        """Every block has a norm before it, and ends in one all-reduce."""
        model = self._model
        self._batch += [_elementwise(4 * model.hidden_size, block.layers), self._all_reduce(block.layers)]
        if isinstance(block, Mlp):
            values = (2 + block.gated) * block.width / model.tensor_parallel
            self._batch.append(_elementwise(values, block.layers))
        elif isinstance(block, Experts):
            self._batch.append(self._experts(block))
        else:
            self._mixers.append(MixerTimes(block, model, self._hardware, self._tables))
            self._notes |= dict.fromkeys(self._mixers[-1].notes)
            if mixer_kernels.includes_matrices(block):
                return
        for matrix in matrices(block, model):
            self._add_gemm(matrix, block.layers)

    def _add_gemm(self, matrix: Matrix, layers: int) -> None:
        dtype, kernel = dtype_of(matrix.part, self._model, self._hardware), _gemm(matrix, layers)
        if not self._tables.computes_in(dtype):
            self._widened.append(kernel.with_fields(quant_mode=WIDENED_GEMM[dtype]))
            self._note(f"{dtype} matrix products are estimated")
            return
        table = self._sound_table(_gemm(CHECKED_MATRIX, 1), self._native_tables(dtype), "matrix products")
        kernels = self._shared if matrix.part == "shared_expert" else self._batch
        kernels.append(kernel.with_fields(quant_mode=table))

    def _experts(self, block: Experts) -> Kernel:
        model, dtype = self._model, dtype_of("experts", self._model, self._hardware)
        kernel = Kernel(
            "Moe",
            {
                "scale_factor": block.layers,
                "hidden_size": block.latent_size or model.hidden_size,
                "inter_size": block.width,
                "topk": block.active,
                "num_experts": block.count,
                "moe_tp_size": 1 if model.expert_parallel else model.tensor_parallel,
                "moe_ep_size": model.tensor_parallel if model.expert_parallel else 1,
                "attention_dp_size": 1,
                # How unevenly tokens choose experts. NVIDIA assumes these of DeepSeek's kind and of Mixtral's.
                "workload_distribution": "power_law_1.01" if block.shared_width else "power_law_1.2",
                "is_gated": block.gated,
                "moe_backend": None,
                "enable_eplb": False,
                "is_context": True,
            },
        )
        if self._tables.computes_in(dtype):
            choices = self._native_tables(dtype)
        else:
            choices = WIDENED_EXPERTS.get(dtype, ("bfloat16",))
        kernel = kernel.with_fields(quant_mode=self._sound_table(kernel, choices, "experts"))
        if not self._tables.computes_in(dtype) and dtype not in ("int4", "mxfp4"):
            self._note(f"{dtype} experts are timed as {kernel.fields['quant_mode']}")
        if not self._tables.is_measured(kernel):
            self._note("experts are estimated from other shapes")
        return kernel

    def _native_tables(self, dtype: WeightDtype) -> tuple[str, ...]:
        """The checkpoint's own kind of scales comes first."""
        return NATIVE_TABLES[dtype][:: -1 if self._model.checkpoint.fp8_blocks else 1]

    def _sound_table(self, kernel: Kernel, choices: tuple[str, ...], what: str) -> str:
        """Return the first choice that can be right, preferring a measured one. 16 bits is the last resort."""
        by_table = {table: kernel.with_fields(quant_mode=table) for table in choices}
        faults = []
        for table in sorted(choices, key=lambda table: not self._tables.is_measured(by_table[table])):
            if not (times := self._tables.excess(by_table[table])):
                break
            faults.append(f", since {table} comes out at {times:.1f} times bfloat16")
        else:
            table = "bfloat16"
        if table != choices[0]:
            self._note(f"{choices[0]} {what} are timed as {table}{''.join(faults[:1])}")
        return table

    def _all_reduce(self, layers: int) -> Kernel:
        sizes = {"hidden_size": self._model.hidden_size, "tp_size": self._model.tensor_parallel}
        return Kernel("CustomAllReduce", {"scale_factor": layers, "quant": "half", "seq_split": 1, **sizes})

    def _note(self, note: str) -> None:
        self._notes[note] = None


def _gemm(matrix: Matrix, layers: int) -> Kernel:
    sizes: dict[str, Any] = {"n": math.ceil(matrix.outputs), "k": math.ceil(matrix.inputs)}
    plain = {"scale_num_tokens": 1, "low_precision_input": False, "seq_split": 1, "below_grid_sol": True}
    return Kernel("Gemm", {"scale_factor": layers, **sizes, **plain})


def _elementwise(values: float, layers: int) -> Kernel:
    """A kernel that reads and writes this many 16-bit values a token."""
    sizes = {"bytes_per_token": 2 * values, "scale_num_tokens": 1, "seq_split": 1}
    return Kernel("Elementwise", {"scale_factor": layers, **sizes})
