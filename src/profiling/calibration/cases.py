"""Simulate a measured point, and say how far the result is from the measurement."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.results.metrics import latencies
from cascade.sim.cluster import longest_tokens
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
    return np.array(
        [_mean(times_s) for case in cases for times_s in scored_times_s(case, corrections)]
    ).reshape(-1, 2)


def scored_times_s(case: Case, corrections: Corrections) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The TTFTs and the TPOTs of the requests that were served after the warm-up."""
    config, trace = case.config.changed({"load": case.point.load}), case.point.trace
    requests = run_without_slos(config, corrected(case.system, config, corrections), trace)
    times = latencies(
        requests["sent_s"], requests["first_token_s"], requests["finish_s"], trace.output_tokens
    )
    scored = ~requests["rejected"]
    scored[: case.point.warmup_requests] = False
    return times["ttft_s"][scored], times["tpot_s"][scored & (trace.output_tokens > 1)]


def rejected(case: Case) -> int:
    """How many of the point's requests the simulator finds too long, and so leaves out of its means."""
    trace = case.point.trace
    return int((trace.input_tokens + trace.output_tokens > longest_tokens(case.config, case.system)).sum())


def _mean(values: NDArray[np.float64]) -> float:
    return float(values.mean()) if len(values) else np.nan
