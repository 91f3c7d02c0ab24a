"""Other publishers' measurements, from a points.csv in the layout that docs/accuracy.md gives."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.studies.accuracy.published import OLDER_DEFAULTS, Keys, Published, drawn_trace, kept_rows
from cascade.config.schema import LoadConfig, TraceConfig
from cascade.errors import InputError
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, compact_tree
from cascade.traces.workloads import load_workload
from profiling.calibration.point import Point

SHIPPED_SOURCES = ("inferencex", "nvidia")
# A Kubernetes service picks at random. The rest are llm-d's scorers, by what they know of the caches.
ROUTERS: dict[str, Keys] = {
    **{name: {"cluster.router": "random"} for name in ("", "k8s service", "random")},
    **{name: {"cluster.router": "llm_d"} for name in ("default", "llm-d")},
    "precise": {"cluster.router": "llm_d", "cluster.prefix_index": "exact"},
    "load": {"cluster.router": "llm_d", "cluster.prefix_index": "none"},
}
FLAGS = {
    "max_num_batched_tokens": "engine.token_budget",
    "max_num_seqs": "engine.max_seqs",
    "gpu_memory_utilization": "hardware.gpu_memory_utilization",
}
FIRST_ASYNC_RELEASE = (0, 14)
_TEXT_COLUMNS = (
    "router",
    "prefill_layout",
    "decode_layout",
    "vllm_version",
    "arrivals",
    "requests_file",
    "flag",
)
_COLUMNS = (
    *("id", "source", "publisher", "model_config", "gpu", "tp", "replicas", *_TEXT_COLUMNS, *FLAGS),
    *("rate_rps", "concurrency", "requests", "input_tokens", "output_tokens", "shared_prefix_tokens"),
    *("prefix_groups", "prompts_per_group", "ttft_mean_ms", "ttft_p90_ms", "tpot_mean_ms"),
)


class RouterPoint(NamedTuple):
    published: Published
    router: str
    rate_rps: float
    ttft_p90_s: float


def other_points(path: Path, left_out: Counter[str]) -> Iterator[Published]:
    rows = _read(path)
    rules = {
        "flagged as incomplete or inconsistent": rows["flag"] != "",
        "no mean stated": rows["ttft_mean_ms"].isna() & rows["tpot_mean_ms"].isna(),
        "a router that the simulator lacks": ~rows["router"].isin(ROUTERS),
    }
    for row in kept_rows(rows, rules, left_out).itertuples():
        yield _published(path.parent, row)


def router_points(path: Path) -> Iterator[RouterPoint]:
    """Those of the benchmarks of shared prefixes."""
    row: Any
    for row in _read(path).query("flag == '' and shared_prefix_tokens > 0 and ttft_p90_ms > 0").itertuples():
        if row.router in ROUTERS:
            yield RouterPoint(_published(path.parent, row), row.router, row.rate_rps, row.ttft_p90_ms / 1e3)


def _read(path: Path) -> pd.DataFrame:
    try:
        rows = pd.read_csv(path, usecols=_COLUMNS, dtype=dict.fromkeys(_TEXT_COLUMNS, str))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    return rows[~rows["source"].isin(SHIPPED_SOURCES)].fillna(dict.fromkeys(_TEXT_COLUMNS, ""))


def _published(folder: Path, row: Any) -> Published:
    return Published(row.publisher, row.model_config, _keys(folder, row), _point(folder, row))


def _keys(folder: Path, row: Any) -> Keys:
    release = tuple(map(int, row.vllm_version.split(".")[:2])) if row.vllm_version else (0, 0)
    keys = OLDER_DEFAULTS | {
        "model.config": str(folder / "models" / row.model_config),
        "hardware": row.gpu,
        **_layout(row),
        **ROUTERS[row.router],
        "engine.async_scheduling": release >= FIRST_ASYNC_RELEASE,  # rows with no release are older
    }
    if row.source == "llmd_pd":  # no flags are published, but its harness asked for this share at the time
        keys["hardware.gpu_memory_utilization"] = 0.95
    stated = {key: pd.to_numeric(getattr(row, flag), errors="coerce") for flag, key in FLAGS.items()}
    return keys | {key: x if x <= 1 else int(x) for key, x in stated.items() if not math.isnan(x)}


def _layout(row: Any) -> Keys:
    if not row.prefill_layout:
        return {"cluster.instances": int(row.replicas), "model.tensor_parallel": int(row.tp)}
    decode, prefill = _pool(row.decode_layout), _pool(row.prefill_layout)
    keys = (
        "cluster.instances",
        "model.tensor_parallel",
        "cluster.prefill_instances",
        "cluster.prefill_tensor_parallel",
    )
    return dict(zip(keys, decode + prefill, strict=True))


def _pool(layout: str) -> tuple[int, int]:
    """The instances and the width of each, from "2 x TP4" or "2 workers"."""
    if not (found := re.fullmatch(r"(\d+) (?:x TP(\d+)|workers?)", layout)):
        raise InputError(f"the layout {layout!r} must look like '2 x TP4' or '2 workers'")
    return int(found[1]), int(found[2] or 1)


def _point(folder: Path, row: Any) -> Point:
    measured_s = row.ttft_mean_ms / 1e3, row.tpot_mean_ms / 1e3
    if row.requests_file:
        config = TraceConfig("published", str(folder / row.requests_file), None, "table", 1.0)
        return Point(row.id, load_workload(config, seed=0), LoadConfig(speedup=1.0), *measured_s)
    if row.shared_prefix_tokens > 0:
        trace, warmup_requests = _warmed_trace(row)
        return Point(row.id, trace, LoadConfig(speedup=1.0), *measured_s, warmup_requests)
    trace = drawn_trace(row.requests, row.input_tokens, row.output_tokens)
    if math.isfinite(row.rate_rps):
        burstiness = float(row.arrivals.removeprefix("gamma, shape ")) if "gamma" in row.arrivals else 1.0
        return Point(
            row.id, trace, LoadConfig(1.0, rate_rps=row.rate_rps, burstiness=burstiness), *measured_s
        )
    concurrency = len(trace) if math.isnan(row.concurrency) else int(row.concurrency)
    return Point(row.id, trace, LoadConfig(1.0, concurrency=concurrency), *measured_s)


def _warmed_trace(row: Any) -> tuple[Trace, int]:
    """A ladder of rates shares one warm cache, so as many requests go first, one a second, and are not scored."""
    count, groups = int(row.requests), int(row.prefix_groups)
    # As in inference-perf, a fixed set of prompts is shuffled once, and sent over and over.
    prompts = groups * int(row.prompts_per_group) if row.prompts_per_group > 0 else 2 * count
    order = np.resize(np.random.default_rng(0).permutation(prompts), 2 * count)
    shared_blocks, blocks = (
        int(tokens) // BLOCK_TOKENS for tokens in (row.shared_prefix_tokens, row.input_tokens)
    )
    tree = compact_tree(
        np.append(np.full(groups, NO_NODE), np.arange(prompts) % groups),
        np.repeat([shared_blocks, blocks - shared_blocks], [groups, prompts]),
        groups + order,
    )
    arrival_s = np.append(np.arange(count), 2 * count + np.arange(count) / row.rate_rps)
    return replace(
        drawn_trace(2 * count, row.input_tokens, row.output_tokens), arrival_s=arrival_s, tree=tree
    ), count
