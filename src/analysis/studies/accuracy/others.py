"""Other publishers' measurements, from a points.csv in the layout that docs/accuracy.md gives."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.studies.accuracy.published import OLDER_DEFAULTS, Keys, Published, drawn_trace, kept_rows
from cascade.config.schema import LoadConfig, TraceConfig
from cascade.errors import InputError
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload
from profiling.calibration.point import Point

SHIPPED_SOURCES = ("inferencex", "nvidia")
# A Kubernetes service picks at random. llm-d's precise scorer knows each cache, as our default router does.
ROUTERS = {"": "random", "k8s service": "random", "random": "random", "precise": "cache_aware"}
FLAGS = {
    "max_num_batched_tokens": "engine.token_budget",
    "max_num_seqs": "engine.max_seqs",
    "gpu_memory_utilization": "hardware.gpu_memory_utilization",
}
FIRST_ASYNC_RELEASE = (0, 14)
_COLUMNS = (
    *(
        "id",
        "source",
        "publisher",
        "model_config",
        "gpu",
        "tp",
        "replicas",
        "serving",
        "router",
        "vllm_version",
    ),
    *(*FLAGS, "rate_rps", "arrivals", "concurrency", "input_tokens", "output_tokens", "shared_prefix_tokens"),
    *("prefix_groups", "requests", "requests_file", "ttft_mean_ms", "tpot_mean_ms", "flag"),
)
_TEXT_COLUMNS = ("router", "vllm_version", "arrivals", "requests_file", "flag")


def other_points(path: Path, left_out: Counter[str]) -> Iterator[Published]:
    try:
        rows = pd.read_csv(path, usecols=_COLUMNS, dtype=dict.fromkeys(_TEXT_COLUMNS, str))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    rows = rows[~rows["source"].isin(SHIPPED_SOURCES)].fillna(dict.fromkeys(_TEXT_COLUMNS, ""))
    folder = path.parent
    rules = {
        "prefill and decode on separate instances": rows["serving"] != "aggregated",
        "flagged as incomplete or inconsistent": rows["flag"] != "",
        "no mean stated": rows["ttft_mean_ms"].isna() & rows["tpot_mean_ms"].isna(),
        "a router that the simulator lacks": ~rows["router"].isin(ROUTERS),
    }
    for row in kept_rows(rows, rules, left_out).itertuples():
        yield Published(str(row.publisher), str(row.model_config), _keys(folder, row), _point(folder, row))


def _keys(folder: Path, row: Any) -> Keys:
    release = tuple(map(int, row.vllm_version.split(".")[:2])) if row.vllm_version else (0, 0)
    keys = OLDER_DEFAULTS | {
        "model.config": str(folder / "models" / row.model_config),
        "model.tensor_parallel": int(row.tp),
        "hardware": row.gpu,
        "cluster.instances": int(row.replicas),
        "cluster.router": ROUTERS[row.router],
        "engine.async_scheduling": release >= FIRST_ASYNC_RELEASE,  # rows with no release are older
    }
    if row.source == "llmd_pd":  # no flags are published, but its harness asked for this share at the time
        keys["hardware.gpu_memory_utilization"] = 0.95
    stated = {key: pd.to_numeric(getattr(row, flag), errors="coerce") for flag, key in FLAGS.items()}
    return keys | {key: x if x <= 1 else int(x) for key, x in stated.items() if not math.isnan(x)}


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
    count = int(row.requests)
    shape = {"shared_prefix_tokens": int(row.shared_prefix_tokens), "prefix_groups": int(row.prefix_groups)}
    trace = drawn_trace(2 * count, row.input_tokens, row.output_tokens, **shape)
    arrival_s = np.append(np.arange(count), 2 * count + np.arange(count) / row.rate_rps)
    return replace(trace, arrival_s=arrival_s), count
