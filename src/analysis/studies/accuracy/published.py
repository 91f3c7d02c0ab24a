"""A published measurement, and the rules that leave some out."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from cascade.config.schema import TraceConfig
from cascade.traces.synthetic import SYNTHETIC, synthetic_trace
from cascade.traces.trace import Trace
from profiling.calibration.point import Point

INFERENCEX = "InferenceX"  # the default calibration is fitted to this publisher alone
Keys = dict[str, object]
# Where the defaults of the measured releases, vLLM 0.10 to 0.19, differ from those of `preset=vllm`.
OLDER_DEFAULTS: Keys = {"hardware.gpu_memory_utilization": 0.9, "engine.cudagraph_tokens": 512}


class Published(NamedTuple):
    publisher: str
    model: str
    keys: Keys  # what `cascade simulate preset=vllm` takes for this server
    point: Point


def kept_rows(rows: pd.DataFrame, rules: Mapping[str, pd.Series], left_out: Counter[str]) -> pd.DataFrame:
    """Drop the rows that a rule marks, and count each under the first such rule."""
    for reason, marked in rules.items():
        dropped = marked[rows.index]
        left_out.update({reason: int(dropped.sum())} if dropped.any() else {})
        rows = rows[~dropped]
    return rows


def drawn_trace(requests: float, input_tokens: float, output_tokens: float, **shape: float) -> Trace:
    """Draw requests to a benchmark's stated lengths. `shape` takes other keys of `trace=synthetic`."""
    lengths = {"input_tokens": round(input_tokens), "output_tokens": round(output_tokens)}
    config = TraceConfig(SYNTHETIC, None, None, "table", 1.0, round(requests), **lengths, **shape)  # type: ignore[arg-type]
    return synthetic_trace(config, seed=0)
