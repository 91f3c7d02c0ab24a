"""What the picker reads from a vLLM server's /metrics, which has a line for each of its engines."""

import re
from statistics import fmean
from typing import NamedTuple

_WAITING, _KV_USAGE, _OLD_KV_USAGE = (
    re.compile(rb"\nvllm:%s(?:\{.*\})? (\d\S*)" % name)
    for name in (b"num_requests_waiting", b"kv_cache_usage_perc", b"gpu_cache_usage_perc")
)
_CACHE_CONFIG = re.compile(rb"\nvllm:cache_config_info\{(.*)\}")
_COUNT_LABEL = re.compile(rb'(\w+)="(\d+)"')


class Metrics(NamedTuple):
    """None stands for what the server does not report."""

    waiting: int | None = None
    kv_usage: float | None = None
    cache_tokens: int | None = None


def read_metrics(page: bytes) -> Metrics:
    """Raise ValueError or OverflowError if a value is garbled."""
    page = b"\n" + page
    waiting, usage = _WAITING.findall(page), _KV_USAGE.findall(page) or _OLD_KV_USAGE.findall(page)
    return Metrics(
        waiting=int(sum(map(float, waiting))) if waiting else None,
        kv_usage=min(fmean(map(float, usage)), 1.0) if usage else None,
        cache_tokens=_cache_tokens(page) or None,
    )


def _cache_tokens(page: bytes) -> int:
    engines = [dict(_COUNT_LABEL.findall(labels)) for labels in _CACHE_CONFIG.findall(page)] or [{}]
    tokens = sum(int(labels.get(b"kv_cache_size_tokens", 0)) for labels in engines)
    # Older releases give only blocks, which are already summed over the engines.
    return tokens or int(engines[0].get(b"num_gpu_blocks", 0)) * int(engines[0].get(b"block_size", 0))
