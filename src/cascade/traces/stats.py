"""A trace's row of Table II, and the rows that the Cascade paper prints."""

import numpy as np

from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS

_PERCENTILES = (50, 95, 99)
_COLUMNS = ("requests", "qps", *(f"{side}_p{p}" for side in ("input", "output") for p in _PERCENTILES))
_PUBLISHED = {
    "chatbot": (43_058, 5.98, 1_046, 8_808, 14_364, 375, 1_032, 1_641),
    "tool_agent": (172_800, 24.0, 574, 2_491, 6_294, 39, 328, 1_006),
    "coder": (43_011, 5.97, 4_540, 13_406, 14_406, 469, 2_699, 5_842),
    "reasoning": (10_812, 1.5, 3_680, 16_221, 24_972, 1_665, 12_669, 34_686),
    "mixed": (269_681, 37.46, 886, 10_749, 13_792, 86, 1_478, 4_812),
    "chatbot_heavy": (54_390, 7.55, 1_016, 9_086, 14_188, 328, 1_095, 2_178),
    "tool_agent_heavy": (73_965, 10.27, 627, 3_281, 11_183, 47, 546, 1_671),
    "coder_heavy": (54_345, 7.55, 2_883, 13_264, 14_311, 348, 2_465, 5_711),
    "reasoning_heavy": (23_756, 3.3, 1_298, 13_421, 22_301, 425, 8_477, 22_248),
    "uniform": (41_923, 5.82, 1_430, 13_034, 19_081, 390, 5_028, 14_630),
}
TABLE_II: dict[str, dict[str, float]] = {
    name: dict(zip(_COLUMNS, row, strict=True)) for name, row in _PUBLISHED.items()
}


def rate_rps(trace: Trace) -> float:
    """Return the mean rate of requests, or 0 if they all arrive at once."""
    span_s = float(trace.arrival_s[-1] - trace.arrival_s[0])
    return len(trace) / span_s if span_s else 0.0


def describe(trace: Trace) -> dict[str, float]:
    """Table II's columns, totals, the ideal hit ratio and any sessions. `qps` is 0 if all requests arrive at once."""
    span_s = float(trace.arrival_s[-1] - trace.arrival_s[0])
    lengths = np.percentile([trace.input_tokens, trace.output_tokens], _PERCENTILES, axis=1).T.ravel()
    row = (len(trace), rate_rps(trace), *lengths.tolist())
    input_tokens = int(trace.input_tokens.sum())
    repeated_blocks = int((trace.input_tokens // BLOCK_TOKENS).sum()) - int(trace.tree.new_blocks().sum())
    return (
        dict(zip(_COLUMNS, row, strict=True))
        | {
            "input_tokens": input_tokens,
            "output_tokens": int(trace.output_tokens.sum()),
            "span_s": span_s,
            "ideal_hit": repeated_blocks * BLOCK_TOKENS / input_tokens,
        }
        | _sessions(trace)
    )


def _sessions(trace: Trace) -> dict[str, float]:
    if trace.turns is None:
        return {}
    requests = np.bincount(trace.conversation)
    row = {
        "sessions": len(requests),
        "session_requests_p50": float(np.median(requests)),
        "session_requests_max": int(requests.max()),
    }
    think_s = trace.turns.think_s[~np.isnan(trace.turns.think_s)]
    return row | ({"think_p50_s": float(np.median(think_s))} if len(think_s) else {})
