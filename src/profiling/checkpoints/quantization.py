"""Read the precision of each part of a checkpoint."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from cascade.config.checkpoint import Checkpoint, Part, WeightDtype
from cascade.errors import InputError
from profiling.checkpoints.fields import Fields

_DTYPES: dict[str, WeightDtype] = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "mxfp8", "fp8_pb_wo", "fp8_per_channel_per_token"), "fp8"),
    **dict.fromkeys(("nvfp4", "w4a16_nvfp4"), "nvfp4"),
    "mxfp4": "mxfp4",
    "int4": "int4",
    "int8": "int8",
}
_INTEGER_METHODS = ("awq", "gptq", "awq_marlin", "gptq_marlin", "auto-round")
_UNQUANTIZED_MODULES = ("exclude_modules", "ignore", "modules_to_not_convert", "ignored_layers")
# The part that a module's name belongs to: the first that matches. Modules of no part are small.
_MODULES: tuple[tuple[str, Part | None], ...] = (
    (r"vision|visual|mtp|index|norm|conv1d|router|bias|gate\W*$|in_proj_[ab]", None),
    (r"shared_expert", "shared_expert"),
    (r"experts", "experts"),
    (r"attn|attention|mixer\.(in|out|[qkvo])_proj", "attention"),
    (r"mlp|ffn|feed_forward|mixer\.(up|down)_proj", "mlp"),
)


def with_precisions(
    checkpoint: Checkpoint, fields: Fields, modelopt: Mapping[str, Any], layers: Mapping[Part, int]
) -> Checkpoint:
    """Add what `quantization_config` and hf_quant_config.json say. `layers` counts those with each part."""
    given = fields.get(dict[str, Any], "quantization_config", "compression_config") or {}
    scheme = Fields({**given, **modelopt})
    if not scheme:
        return checkpoint
    groups = scheme.get(dict[str, dict[str, Any]], "config_groups") or {}
    weights = Fields(next(iter(groups.values()), {})).section("weights")
    dtypes: dict[Part, WeightDtype] = dict.fromkeys(layers, _usual_dtype(scheme, weights))
    if fields.get(str, "expert_dtype") == "fp4":
        dtypes["experts"] = "mxfp4"
    # Beside a list of its own changes, Model Optimizer lists what it left as the checkpoint had it.
    if by_module := scheme.get(dict[str, dict[str, Any]], "quantized_layers"):
        dtypes |= _listed_dtypes(by_module)
    else:
        dtypes |= dict.fromkeys(_unquantized(scheme, layers), "bfloat16")
    main = dtypes.get("experts") or dtypes.get("mlp", "bfloat16")
    group_size = (weights or scheme).get(int, "group_size", "q_group_size") or 0
    return replace(
        checkpoint,
        weight_dtype=main,
        other_dtypes=tuple((part, dtypes[part]) for part in layers if dtypes[part] != main),
        int4_group_size=group_size if main == "int4" and group_size > 0 else checkpoint.int4_group_size,
        fp8_blocks=bool(scheme.get(list, "weight_block_size") or weights.get(list, "block_structure")),
        kv_cache_dtype="fp8" if _has_fp8_cache(scheme) else checkpoint.kv_cache_dtype,
    )


def _usual_dtype(scheme: Fields, weights: Fields) -> WeightDtype:
    method = (scheme.get(str, "quant_algo", "quant_method") or "not named").lower()
    if method == "mixed_precision":
        return "fp8" if scheme.get(str, "quant_method") == "fp8" else "bfloat16"
    if method in _INTEGER_METHODS:
        method = f"int{scheme.count('bits', 'w_bit')}"
    elif method == "compressed-tensors":
        if not weights:  # only the KV cache is quantized
            return "bfloat16"
        method = f"{'int' if weights.get(str, 'type') == 'int' else 'fp'}{weights.count('num_bits')}"
        if method == "fp4":
            method = "nvfp4" if weights.get(int, "group_size") == 16 else "mxfp4"
    return _dtype(method)


def _has_fp8_cache(scheme: Fields) -> bool:
    cache = scheme.get(object, "kv_cache_quant_algo", "kv_cache_scheme")
    method = f"fp{cache.get('num_bits')}" if isinstance(cache, dict) else str(cache).lower()
    if method not in ("fp8", "fp16", "none"):
        raise InputError(f"its KV cache is quantized to {method}, and Cascade models only fp8")
    return method == "fp8"


def _dtype(method: str) -> WeightDtype:
    if method not in _DTYPES:
        known = ", ".join(get_args(WeightDtype))
        raise InputError(f"its quantization is {method}, and Cascade models only {known}")
    return _DTYPES[method]


def _listed_dtypes(by_module: Mapping[str, Mapping[str, Any]]) -> dict[Part, WeightDtype]:
    """Give each part the precision that most of its listed modules have."""
    kinds = Counter(
        (re.sub(r"\.\d+", "", name), str(how.get("quant_algo"))) for name, how in by_module.items()
    )
    rarest_first = reversed(kinds.most_common())
    return {part: _dtype(method.lower()) for (name, method), _ in rarest_first if (part := _part(name))}


def _unquantized(scheme: Fields, layers: Mapping[Part, int]) -> list[Part]:
    """Return the parts that stay in 16 bits in most of their layers."""
    named: dict[Part, set[str]] = {part: set() for part in layers}
    everywhere = set()
    for pattern in scheme.get(list[str], *_UNQUANTIZED_MODULES) or []:
        layer = re.search(r"layers\\?\.(\d+)(.*)", pattern)
        if layer is None:
            everywhere.add(_part(pattern))
            continue
        for part in layers:
            if part == _part(pattern) or not layer[2].strip(".*"):
                named[part].add(layer[1])
    return [part for part, count in layers.items() if part in everywhere or len(named[part]) > count / 2]


def _part(module: str) -> Part | None:
    return next((part for pattern, part in _MODULES if re.search(pattern, module)), None)
