"""InferenceX's and NVIDIA's closed-loop measurements, which ship in aiconfigurator-core."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any

import pandas as pd

from analysis.studies.accuracy.published import (
    INFERENCEX,
    OLDER_DEFAULTS,
    Keys,
    Published,
    drawn_trace,
    kept_rows,
)
from cascade.config.schema import LoadConfig
from cascade.traces.trace import Trace
from profiling.calibration.point import Point

REQUESTS_A_CLIENT = 10  # as InferenceX sends; NVIDIA does not say
INFERENCEX_LENGTH_RANGE = 0.8
# The shipped config of each model, by the precision that was served.
CHECKPOINTS = {
    ("Llama-3.1-70B", "fp8"): "meta-llama/Meta-Llama-3.1-70B",
    ("Llama-3.1-70B", "fp4"): "meta-llama/Meta-Llama-3.1-70B",
    ("gpt-oss-120b", "fp4"): "openai/gpt-oss-120b",
    ("MiniMax-M2.5", "fp8"): "MiniMaxAI/MiniMax-M2.5",
    ("MiniMax-M2.5", "fp4"): "nvidia/MiniMax-M2.5-NVFP4",
    ("Kimi-K2.5", "int4"): "moonshotai/Kimi-K2.5",
    ("Kimi-K2.5", "fp4"): "nvidia/Kimi-K2.5-NVFP4",
    ("Qwen3-32B", ""): "Qwen/Qwen3-32B",
}


def shipped_points(left_out: Counter[str]) -> Iterator[Published]:
    path = distribution("aiconfigurator-core").locate_file("aiconfigurator_core/systems/silicon_sample.csv")
    rows = pd.read_csv(str(path)).query("backend == 'vllm'").fillna({"precision": "", "backend_version": ""})
    origin = rows["silicon_data_source"]
    rows = rows.assign(
        model=rows["model_path"].str.split("/").str[1],
        gpu=rows["system"].str.removesuffix("_sxm"),
        concurrency=origin.str.extract(r"silicon_concurrency=(\d+)")[0].astype(float),
        from_nvidia=origin.str.contains("aic-auto-gap-analysis"),
    )
    times = rows[["silicon_ttft_ms", "silicon_tpot_ms"]].round({"silicon_ttft_ms": 1, "silicon_tpot_ms": 2})
    rules = {
        "a repeat of another row": rows[["model", "gpu", "concurrency"]].join(times).duplicated(),
        "no concurrency stated": rows["concurrency"].isna(),
        # These two files put 235 billion weights on one GPU, so their widths cannot be those of an instance.
        "an impossible layout": rows["from_nvidia"] & (rows["model"] != "Qwen3-32B"),
    }
    for row in kept_rows(rows, rules, left_out).itertuples():
        yield _published(row)


def _published(row: Any) -> Published:
    concurrency = int(row.concurrency)
    keys = OLDER_DEFAULTS | {
        "model.config": CHECKPOINTS[row.model, row.precision],
        "hardware": row.gpu,
        **_layout(row),
    }
    keys |= _nvidia_flags(row) if row.from_nvidia else _inferencex_flags(row)
    trace = _trace(concurrency, row.isl, row.osl, 1.0 if row.from_nvidia else INFERENCEX_LENGTH_RANGE)
    load = LoadConfig(speedup=1.0, concurrency=concurrency)
    return Published(
        "NVIDIA" if row.from_nvidia else INFERENCEX,
        row.model.replace("3.1-70B", "3.3-70B"),  # what InferenceX served; the shape is the same
        keys,
        Point(row.id, trace, load, row.silicon_ttft_ms / 1e3, row.silicon_tpot_ms / 1e3),
    )


def _layout(row: Any) -> Keys:
    """The file multiplies the experts' width by a data-parallel one, which the one-node runs did not have."""
    if row.mode == "agg":
        return {"model.tensor_parallel": int(row.tp_size), "model.expert_parallel": bool(row.moe_ep_size > 1)}
    return {
        "model.tensor_parallel": int(row.decode_tp_size),
        "model.expert_parallel": bool(row.decode_moe_ep_size > 1),
        "cluster.instances": int(row.decode_num_workers),
        "cluster.prefill_instances": int(row.prefill_num_workers),
        "cluster.prefill_tensor_parallel": int(row.prefill_tp_size),
        "cluster.router": "round_robin",  # Dynamo's default
    }


def _nvidia_flags(row: Any) -> Keys:
    """Assumed: the flags that AIConfigurator generates for a benchmark (its rule_plugin/benchmark/vllm.rule).

    The rows come from NVIDIA's check of that tool, and state no flags of their own.
    """
    batch = int(row.batch_size)
    return {
        "engine.token_budget": batch + row.isl + 1500,
        "engine.max_seqs": batch,
        "engine.cudagraph_tokens": batch,
        "engine.async_scheduling": False,  # not yet the default in vLLM 0.12
    }


def _inferencex_flags(row: Any) -> Keys:
    """The flags in InferenceX's launch scripts (SemiAnalysisAI/InferenceX, benchmarks/).

    The scripts changed over time, and no run's own command is published.
    """
    flags: Keys = {"engine.prefix_caching": False, "engine.token_budget": 8192}
    on_blackwell = row.gpu.startswith("b")
    if row.model == "Llama-3.1-70B":
        flags |= {"hardware.weight_dtype": row.gemm_quant_mode, "hardware.kv_cache_dtype": "fp8"}
    elif row.model == "gpt-oss-120b":
        flags |= {
            "engine.cudagraph_tokens": 2048,
            "hardware.kv_cache_dtype": "fp8" if on_blackwell else "auto",
        }
    elif row.model == "MiniMax-M2.5" and on_blackwell and row.backend_version != "0.17.0":
        flags |= {"engine.cudagraph_tokens": 2048, "hardware.kv_cache_dtype": "fp8"}
        flags |= {"engine.token_budget": 2 * row.isl}
    elif (row.model, row.gpu) != ("MiniMax-M2.5", "h100") and row.precision != "fp4":
        flags |= {"hardware.gpu_memory_utilization": 0.95}
    return flags


@cache
def _trace(concurrency: int, input_tokens: int, output_tokens: int, length_range: float) -> Trace:
    return drawn_trace(
        REQUESTS_A_CLIENT * concurrency, input_tokens, output_tokens, length_range=length_range
    )
