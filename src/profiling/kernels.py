"""Sample step times from NVIDIA's kernel measurements, which ship in aiconfigurator-core."""

import json
import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from aiconfigurator_core.sdk import RustForwardPassPerfModel
from aiconfigurator_core.sdk.errors import PerfDataNotAvailableError

from cascade.config.checkpoint import Experts, Mlp
from cascade.config.schema import HardwareConfig, ModelConfig
from cascade.errors import InputError
from profiling.block_kernels import NATIVE_TABLES, StepKernels
from profiling.kernel_tables import NO_DATA, Tables, tables
from profiling.matrices import blocks_of, dtype_of, per_gpu
from profiling.mixer_kernels import MEASURED_HEAD_DIM, nearest_heads
from profiling.profile import Profile, Provenance

PACKAGE = "aiconfigurator-core"
STEPS = 5000
USUAL_BUDGET_TOKENS = 512
MAX_BUDGET_TOKENS = 8192
MAX_DECODES = 256
MAX_CONTEXT_SUM_TOKENS = 2**22  # about the most that a large model's HBM holds
# A model with blocks of its own is sampled as far as vLLM's defaults go on the largest GPUs.
VLLM_BUDGET_TOKENS = 16384
VLLM_DECODES = 1024


class Step(NamedTuple):
    chunk_tokens: int
    prefix_tokens: int
    decodes: int
    context_tokens: int


def sample_kernels(model: ModelConfig, hardware: HardwareConfig, seed: int) -> Profile:
    """Time a seeded spread of steps. Each time is a sum of kernel times, with no engine overhead."""
    if not (hardware.system and hardware.gpu and hardware.vllm_version):
        raise InputError(f"{hardware.name} has no kernel data: set hardware.system and hardware.vllm_version")
    _require_even_split(model)
    rng = np.random.default_rng(seed)
    source = (
        f"modelled from NVIDIA's {hardware.gpu.upper()} kernel measurements (vLLM {hardware.vllm_version})"
    )
    with _quiet(), _explained(model, hardware):
        measured = tables(hardware.system, hardware.vllm_version)
        if _is_llama(model, hardware, measured):
            steps = [
                _draw_step(rng, model.context_tokens, MAX_BUDGET_TOKENS, MAX_DECODES) for _ in range(STEPS)
            ]
            try:
                step_ms = _time_ms(model, hardware, steps)
            except PerfDataNotAvailableError:
                step_ms = _time_by_nearest_shape_ms(model, hardware, steps)
                source += ", scaled from another attention shape"
        else:
            steps = [
                _draw_step(rng, model.context_tokens, VLLM_BUDGET_TOKENS, VLLM_DECODES) for _ in range(STEPS)
            ]
            kernels = StepKernels(model, hardware, measured)
            step_ms = [kernels.step_ms(*step) for step in steps]
            source = "; ".join([source, *kernels.notes])
    chunks, prefixes, decodes, contexts = (list(column) for column in zip(*steps, strict=True))
    return Profile(
        provenance=Provenance(
            source=source,
            package=PACKAGE,
            package_version=version(PACKAGE),
            system=hardware.system,
            weight_dtype=hardware.weight_dtype,
            kv_cache_dtype=hardware.kv_cache_dtype,
            model=model,
            seed=seed,
        ),
        chunk_tokens=chunks,
        prefix_tokens=prefixes,
        decodes=decodes,
        context_tokens=contexts,
        step_ms=step_ms,
    )


def _require_even_split(model: ModelConfig) -> None:
    counts = {block.heads: "heads" for block in blocks_of(model) if not isinstance(block, Mlp | Experts)}
    if model.expert_parallel:
        counts |= {block.count: "experts" for block in blocks_of(model) if isinstance(block, Experts)}
    for count, what in counts.items():
        if count % model.tensor_parallel:
            choices = [gpus for gpus in (1, 2, 4, 8) if all(each % gpus == 0 for each in counts)]
            raise InputError(
                f"{model.name}'s {count} {what} cannot be split over {model.tensor_parallel} GPUs: "
                f"set model.tensor_parallel to {' or '.join(map(str, choices))}"
            )


def _is_llama(model: ModelConfig, hardware: HardwareConfig, measured: Tables) -> bool:
    """Whether the library's own Llama can stand for the model: dense, and all in one precision that it knows."""
    dtype = dtype_of("mlp", model, hardware)
    if model.checkpoint.blocks or dtype_of("attention", model, hardware) != dtype:
        return False
    is_own = dtype == model.checkpoint.weight_dtype
    return measured.computes_in(dtype) if is_own else dtype in NATIVE_TABLES


def _draw_step(
    rng: np.random.Generator, context_limit_tokens: int, most_tokens: int, most_decodes: int
) -> Step:
    """Draw a step's batch. A quarter of the steps only decode, a quarter only prefill, and the rest do both."""

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(min(low, high)), math.log(high))))

    kind = rng.random()
    decodes = log_uniform(1, most_decodes) if kind < 0.75 else 0
    context = decodes and decodes * log_uniform(
        128, min(context_limit_tokens, MAX_CONTEXT_SUM_TOKENS // decodes)
    )
    if kind < 0.25:
        return Step(0, 0, decodes, context)

    size = rng.random()
    usual_tokens = USUAL_BUDGET_TOKENS if decodes < USUAL_BUDGET_TOKENS else 2 * most_decodes
    if size < 0.25:  # a long prompt fills the budget
        chunk = usual_tokens - decodes
    elif size < 0.5:  # a prompt's last chunk
        chunk = int(rng.integers(usual_tokens - decodes)) + 1
    elif size < 0.8:  # the few tokens after a cache hit
        chunk = log_uniform(1, usual_tokens - decodes)
    else:
        chunk = log_uniform(usual_tokens, most_tokens) - decodes
    chunk = min(chunk, context_limit_tokens)
    room = context_limit_tokens - chunk
    prefix = log_uniform(128, room) if room and rng.random() < 0.8 else 0
    return Step(chunk, prefix, decodes, context)


def _time_ms(model: ModelConfig, hardware: HardwareConfig, steps: list[Step]) -> list[float]:
    kernels = _load(model, hardware)
    batches = (
        {
            "num_prefill_requests": int(step.chunk_tokens > 0),
            "sum_prefill_tokens": step.chunk_tokens,
            "sum_prefill_kv_tokens": step.prefix_tokens,
            "num_decode_requests": step.decodes,
            "sum_decode_kv_tokens": step.context_tokens,
        }
        for step in steps
    )
    return [
        kernels.estimate_forward_pass_time_ms({"version": 1, "scheduled_requests": each}) for each in batches
    ]


def _time_by_nearest_shape_ms(model: ModelConfig, hardware: HardwareConfig, steps: list[Step]) -> list[float]:
    """Regroup the heads into a measured shape, and stretch the lengths so that attention does the same work.

    Prefill attention is bound by arithmetic, which grows with the width of the queries. Decode attention is
    bound by reading the cache, which grows with the width of the keys.
    """
    query_width = model.heads // model.tensor_parallel * model.head_dim / MEASURED_HEAD_DIM
    kv_width = per_gpu(model.kv_heads, model) * model.head_dim / MEASURED_HEAD_DIM
    heads, kv_heads = nearest_heads(query_width, kv_width)
    nearest = msgspec.structs.replace(
        model,
        heads=heads * model.tensor_parallel,
        kv_heads=kv_heads * model.tensor_parallel,
        head_dim=MEASURED_HEAD_DIM,
    )
    stretched = [
        step._replace(
            prefix_tokens=math.ceil(step.prefix_tokens * query_width / heads),
            context_tokens=math.ceil(step.context_tokens * kv_width / kv_heads),
        )
        for step in steps
    ]
    return _time_ms(nearest, hardware, stretched)


def _load(model: ModelConfig, hardware: HardwareConfig) -> RustForwardPassPerfModel:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden_size,
        "intermediate_size": model.intermediate_size,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_dim,
        "vocab_size": model.vocab_size,
        "max_position_embeddings": model.context_tokens,
    }
    # Given anything but a folder, the library would look for the model on the Hugging Face hub.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        return RustForwardPassPerfModel.from_native(
            {
                "schema_version": 1,
                "model_name": folder,
                "system_name": hardware.system,
                "backend": "vllm",
                "backend_version": hardware.vllm_version,
                "tp_size": model.tensor_parallel,
                "pp_size": 1,
                "weight_dtype": hardware.weight_dtype,
                "kv_cache_dtype": hardware.kv_cache_dtype,
                "activation_dtype": "bfloat16",
            }
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the library, which warns about tables that dense models never use."""
    logger = logging.getLogger("aiconfigurator_core")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _explained(model: ModelConfig, hardware: HardwareConfig) -> Iterator[None]:
    """Turn the library's failures into the setting to change. Only their text tells them apart."""
    try:
        yield
    except InputError:
        raise
    except NO_DATA as error:
        settings = {
            "allreduce data": f"model.tensor_parallel={model.tensor_parallel}",
            "no data to anchor": f"layers this size at model.tensor_parallel={model.tensor_parallel}",
            "attention data": f"hardware.kv_cache_dtype={hardware.kv_cache_dtype}",
            "system flops": f"hardware.weight_dtype={hardware.weight_dtype}",
        }
        setting = next(
            (setting for clue, setting in settings.items() if clue in str(error)),
            f"hardware.system={hardware.system} and hardware.vllm_version={hardware.vllm_version} ({error})",
        )
        raise InputError(
            f"NVIDIA has no kernel data for {model.name} on {hardware.gpu} with {setting}"
        ) from error
