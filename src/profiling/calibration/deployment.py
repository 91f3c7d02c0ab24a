"""Calibrate the simulator to one server, from a few of its benchmark results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cascade.config.schema import Config
from cascade.errors import InputError
from profiling.calibration.cases import Case, Means, measured_s, rejected, simulated_s
from profiling.calibration.fit import fit_corrections
from profiling.calibration.point import Point
from profiling.corrections import Calibration, Corrections, corrections_of
from profiling.systems import load_system
from profiling.trust import describe

# Each point brings two means and earns one more number, in this order.
NAMES = ("decode_factor", "prefill_factor", "launch_us", "context_factor", "network_ms", "api_token_us")
_MAX_FOLDS = 6


class DeploymentFit(NamedTuple):
    calibration: Calibration
    fitted: dict[str, float]
    before_s: Means  # under the config's own `hardware.calibration`
    after_s: Means  # each point under a fit that left it out, or NaN if it is the only one
    notes: list[str]


def calibrate_deployment(config: Config, points: Sequence[Point]) -> DeploymentFit:
    start = corrections_of(config.hardware)
    system = load_system(config.changed({"hardware.calibration": "none"}))
    cases = [Case(config, system, point) for point in points]
    before_s = simulated_s(cases, start)
    for point, means_s in zip(points, before_s, strict=True):
        if np.isnan(means_s).all():
            raise InputError(
                f"{point.name}: the server that the keys describe would reject every request as too long; "
                "check model.context_tokens, model.tensor_parallel and memory.hbm_tokens"
            )

    after_s = np.full_like(before_s, np.nan)
    fold = np.arange(len(cases)) % _MAX_FOLDS
    for held_out in np.unique(fold) if len(cases) > 1 else ():
        seen, unseen = (
            [cases[i] for i in np.flatnonzero(part)] for part in (fold != held_out, fold == held_out)
        )
        after_s[fold == held_out] = simulated_s(unseen, fit_deployment(seen, start))

    corrections, names = fit_deployment(cases, start), _names(len(cases))
    ttft_error, tpot_error = map(_median, np.abs(after_s / measured_s(cases) - 1).T)
    calibration = Calibration(deployment=describe(config), points=len(cases), corrections=corrections)
    return DeploymentFit(
        replace(calibration, ttft_error=ttft_error, tpot_error=tpot_error),
        {name: getattr(corrections, name) for name in names},
        before_s,
        after_s,
        _notes(cases),
    )


def fit_deployment(cases: Sequence[Case], start: Corrections) -> Corrections:
    return fit_corrections(cases, start, _names(len(cases)))


def _names(points: int) -> tuple[str, ...]:
    return NAMES[: max(points, 2)]


def _median(errors: Means) -> float | None:
    known = errors[~np.isnan(errors)]
    return round(float(np.median(known)), 4) if len(known) else None


def _notes(cases: Sequence[Case]) -> list[str]:
    points = len(cases)
    notes = [
        f"{case.point.name}: the simulator rejects {count:,} of its requests as too long, and its means leave them out."
        for case in cases
        if (count := rejected(case))
    ]
    if unfitted := NAMES[len(_names(points)) :]:
        notes.append(
            f"With fewer than {len(NAMES)} points, only {len(_names(points))} numbers were fitted. "
            f"These keep their values: {', '.join(unfitted)}."
        )
    if points == 1:
        notes.append("One point leaves none to test on, so the error after the fit is unknown.")
    return notes
