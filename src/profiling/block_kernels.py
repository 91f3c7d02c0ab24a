"""Time a step as the sum of the kernels that vLLM launches for the model's blocks, on one of its GPUs."""

import math
from functools import cache
from typing import Any

from cascade.config.checkpoint import (
    Attention,
    Block,
    CompressedAttention,
    Experts,
    LatentAttention,
    Mlp,
    Recurrent,
    WeightDtype,
)
from cascade.config.schema import HardwareConfig, ModelConfig
from profiling import mixer_kernels
from profiling.kernel_tables import Kernel, Tables, encode
from profiling.matrices import Matrix, blocks_of, dtype_of, matrices

# Up to this many tokens, vLLM runs the shared expert beside the routed ones, which take longer.
OVERLAPPED_TOKENS = 256
# The library's tables for each precision, where the GPU computes in it and where it does not.
NATIVE_TABLES = {"bfloat16": ("bfloat16",), "fp8": ("fp8", "fp8_block"), "nvfp4": ("nvfp4",)}
WIDENED_GEMM = {
    "int4": "int4_wo",
    "mxfp4": "int4_wo",
    "nvfp4": "nvfp4_wo",
    "int8": "int8_wo",
    "fp8": "int8_wo",
}
WIDENED_EXPERTS = {
    "int4": "int4_wo",
    "mxfp4": "w4a16_mxfp4",
    "nvfp4": "nvfp4_wo",
    "int8": "fp8",
    "fp8": "fp8",
}
# A product small enough that a launch outside a CUDA graph would take far longer than its work.
CHECKED_MATRIX = Matrix(None, 2048, 2048)
# A prefill of one token does the work of one decode. Its table is doubted if it says this many times more.
DOUBTED_PREFILL = 4


class StepKernels:
    """The kernels of a step, sorted by what their time depends on. `notes` says where they are not measured."""

    def __init__(self, model: ModelConfig, hardware: HardwareConfig, tables: Tables) -> None:
        self._model, self._hardware, self._tables = model, hardware, tables
        self._notes: dict[str, None] = {}
        self._batch: list[Kernel] = []  # see all of the step's tokens as one batch
        self._shared: list[Kernel] = []
        self._prefill: list[Kernel] = []
        self._decode: list[Kernel] = []
        self._batch += self._all_reduce(1)  # of the embeddings
        for block in blocks_of(model):
            self._add(block)
        if (streams := model.checkpoint.residual_streams) > 1:
            self._batch += mixer_kernels.hyper_connections(streams, model)
        logits = [self._gemm(Matrix(None, model.vocab_size / model.tensor_parallel, model.hidden_size), 1)]
        self._encoded = [
            encode(each) for each in (self._batch, self._shared, logits, self._prefill, self._decode)
        ]
        self._tokens_ms = cache(tables.prefill_ms)

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def step_ms(self, chunk_tokens: int, prefix_tokens: int, decodes: int, context_tokens: int) -> float:
        batch, shared, logits, prefill, decode = self._encoded
        tokens = chunk_tokens + decodes
        ms = self._tokens_ms(batch, tokens) + self._tokens_ms(logits, decodes + (chunk_tokens > 0))
        if tokens > OVERLAPPED_TOKENS:
            ms += self._tokens_ms(shared, tokens)
        if chunk_tokens:
            ms += self._tables.prefill_ms(prefill, chunk_tokens, prefix_tokens)
        if decodes:
            ms += self._tables.decode_ms(decode, decodes, context_tokens // decodes)
        return ms

    def _add(self, block: Block) -> None:
        """Every block has a norm before it, and ends in one all-reduce."""
        model = self._model
        self._batch += [_elementwise(4 * model.hidden_size, block.layers), *self._all_reduce(block.layers)]
        if not isinstance(block, Mlp | Experts):
            self._add_mixer(block)
            if mixer_kernels.includes_matrices(block):
                return
        for matrix in matrices(block, model):
            kernels = self._shared if matrix.part == "shared_expert" else self._batch
            kernels.append(self._gemm(matrix, block.layers))
        if isinstance(block, Mlp):
            self._batch.append(
                _elementwise((2 + block.gated) * block.width / model.tensor_parallel, block.layers)
            )
        elif isinstance(block, Experts):
            self._batch.append(self._experts(block))

    def _add_mixer(self, block: Attention | LatentAttention | CompressedAttention | Recurrent) -> None:
        dtype = dtype_of("attention", self._model, self._hardware)
        mixer = mixer_kernels.of(block, self._model, self._hardware.kv_cache_dtype, dtype, self._tables)
        self._prefill += mixer.prefill
        self._decode += mixer.decode
        if mixer.note:
            self._note(mixer.note)
        prefill_ms = self._tables.prefill_ms(encode(mixer.prefill), 1)
        decode_ms = self._tables.decode_ms(encode(mixer.decode), 1, 2)
        if mixer_kernels.includes_matrices(block) and prefill_ms > DOUBTED_PREFILL * decode_ms:
            self._note("short prefills may be too slow, as their attention table holds launch overhead")

    def _gemm(self, matrix: Matrix, layers: int) -> Kernel:
        dtype = dtype_of(matrix.part, self._model, self._hardware)
        if self._tables.computes_in(dtype):
            table = self._sound_table(_gemm(CHECKED_MATRIX, 1), dtype, "matrix products")
        else:
            table = WIDENED_GEMM[dtype]
            self._note(f"{dtype} matrix products are estimated")
        return _gemm(matrix, layers).with_fields(quant_mode=table)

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
        native = self._tables.computes_in(dtype)
        kernel = kernel.with_fields(
            quant_mode=self._sound_table(kernel, dtype, "experts") if native else WIDENED_EXPERTS[dtype]
        )
        if not self._tables.is_measured(kernel):
            self._note("experts are estimated from other shapes")
        return kernel

    def _sound_table(self, kernel: Kernel, dtype: WeightDtype, what: str) -> str:
        """Return the precision's own table, or else the nearest that is sound. 16 bits is the last resort."""
        own, *others = NATIVE_TABLES[dtype][:: -1 if self._model.checkpoint.fp8_blocks else 1]
        by_table = {table: kernel.with_fields(quant_mode=table) for table in (own, *others)}
        faults = []
        for table in sorted(by_table, key=lambda table: not self._tables.is_measured(by_table[table])):
            if not (times := self._tables.excess(by_table[table])):
                break
            faults.append(f"the {table} table is {times:.0f} times slower than bfloat16's")
        else:
            table = "bfloat16"
        if table != own:
            self._note(
                f"{own} {what} are timed as {table}" + "".join(f", since {fault}" for fault in faults[:1])
            )
        return table

    def _all_reduce(self, layers: int) -> list[Kernel]:
        model = self._model
        sizes = {"hidden_size": model.hidden_size, "tp_size": model.tensor_parallel, "seq_split": 1}
        return [Kernel("CustomAllReduce", {"scale_factor": layers, "quant": "half", **sizes})]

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
