"""One measured operating point of a real server."""

from typing import NamedTuple

from cascade.config.schema import LoadConfig
from cascade.traces.trace import Trace


class Point(NamedTuple):
    name: str
    trace: Trace  # the benchmark's own requests, or else requests drawn to its stated lengths
    load: LoadConfig
    ttft_mean_s: float  # NaN where it was not measured
    tpot_mean_s: float
    warmup_requests: int = 0  # the means leave out this many first requests
