"""Simulate a measured point, and say how far the result is from the measurement."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.results.metrics import latencies
from cascade.sim.system import System
from profiling.calibration.point import Point
from profiling.corrections import Corrections, corrected
from profiling.estimator_fit import run_without_slos

Means = NDArray[np.float64]  # a row a point: TTFT and TPOT


class Case(NamedTuple):
    """A point with the server that it was measured on."""

    config: Config
    system: System  # with no corrections
    point: Point


def measured_s(cases: Sequence[Case]) -> Means:
    return np.array([(case.point.ttft_mean_s, case.point.tpot_mean_s) for case in cases]).reshape(-1, 2)


def simulated_s(cases: Sequence[Case], corrections: Corrections) -> Means:
    """A mean is NaN if no request was served, or for TPOT if every reply is one token long."""
    return np.array([_means_s(case, corrections) for case in cases]).reshape(-1, 2)


def _means_s(case: Case, corrections: Corrections) -> tuple[float, float]:
    config, trace = case.config.changed({"load": case.point.load}), case.point.trace
    requests = run_without_slos(config, corrected(case.system, config, corrections), trace)
    times = latencies(
        requests["sent_s"], requests["first_token_s"], requests["finish_s"], trace.output_tokens
    )
    scored = ~requests["rejected"]
    scored[: case.point.warmup_requests] = False
    return _mean(times["ttft_s"][scored]), _mean(times["tpot_s"][scored & (trace.output_tokens > 1)])


def _mean(values: NDArray[np.float64]) -> float:
    return float(values.mean()) if len(values) else np.nan
