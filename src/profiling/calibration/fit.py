"""Fit some of the corrections to measured points, through the engine itself."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import least_squares

from profiling.calibration.cases import Case, measured_s, simulated_s
from profiling.corrections import Corrections

Vector = NDArray[np.float64]

# How far each number may plausibly be from where a fit starts. One that the points do not decide stays there.
SPREADS = {
    "decode_factor": 0.2,
    "prefill_factor": 0.2,
    "context_factor": 0.4,
    "launch_us": 30.0,
    "expert_token_us": 0.1,
    "api_request_ms": 2.0,
    "api_token_us": 1.0,
    "network_ms": 20.0,
}
_NOISE = (0.1, 0.05)  # of a mean TTFT and a mean TPOT, as a share. Errors beyond it count linearly
_MIN_FACTOR = 0.05
_ROUNDS = 3
_PROBE = 0.25  # in spreads. A closed loop jitters under a small change, so slopes are taken over a wide one


def fit_corrections(cases: Sequence[Case], start: Corrections, names: Sequence[str]) -> Corrections:
    """Return `start` with the named numbers fitted to the logarithms of the measured means.

    Simulations are the cost, so each round takes their slopes once, and solves the linear problem in full.
    """
    origin, spreads = (
        np.array([getattr(start, name) for name in names]),
        np.array([SPREADS[n] for n in names]),
    )
    least = np.array([_MIN_FACTOR * name.endswith("_factor") for name in names])
    bounds = (least - origin) / spreads - 1e-9, np.inf

    def corrections(moves: Vector) -> Corrections:
        # Rounded, so that the last bits of a linear algebra library cannot change a simulation.
        values = (float(f"{value:.3g}") for value in np.maximum(origin + moves * spreads, least).round(6))
        return replace(start, **dict(zip(names, values, strict=True)))

    def residuals(moves: Vector) -> Vector:
        errors = np.log(simulated_s(cases, corrections(moves)) / measured_s(cases)) / _NOISE
        return np.append(np.nan_to_num(errors), moves)

    moves = np.zeros(len(names))
    now = residuals(moves)
    for _ in range(_ROUNDS):
        slopes = (
            np.column_stack([residuals(moves + probe) - now for probe in _PROBE * np.eye(len(names))])
            / _PROBE
        )
        target = _solve(now - slopes @ moves, slopes, moves, bounds)
        for tried in (target, (moves + target) / 2):
            if _cost(after := residuals(tried)) < _cost(now):
                moves, now = tried, after
                break
        else:
            break
    return corrections(moves)


def _solve(offsets: Vector, slopes: Vector, guess: Vector, bounds: tuple[Vector, float]) -> Vector:
    return np.asarray(least_squares(lambda x: offsets + slopes @ x, guess, bounds=bounds, loss="soft_l1").x)


def _cost(residuals: Vector) -> float:
    """SciPy's soft_l1."""
    return float(np.sqrt(1 + residuals**2).sum())
