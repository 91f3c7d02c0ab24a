"""Fit the default corrections, and score each published point under a fit that never saw it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.studies.accuracy.published import INFERENCEX, Keys, Published
from cascade.config.schema import Config
from cascade.sim.system import System
from profiling.calibration.cases import Case, Means, measured_s, simulated_s
from profiling.calibration.deployment import fit_deployment
from profiling.calibration.fit import fit_corrections
from profiling.corrections import Corrections
from profiling.systems import assemble, load_step_time
from profiling.trust import architecture

FITTED = ("prefill_factor", "launch_us", "expert_token_us", "api_request_ms", "api_token_us")
# The API server's times were measured on a real vLLM server with no GPU. The launch time is a round guess.
START = Corrections(launch_us=40.0, api_request_ms=3.9, api_token_us=1.8)
FIT_POINTS_A_MODEL = 60  # so that no model outweighs the others
FIT_MAX_REQUESTS = 2560  # larger runs take most of the time, and tell no more
# The check of `cascade calibrate` fits two thirds of a deployment's points, within these limits.
CALIBRATE_MIN_POINTS, CALIBRATE_MAX_POINTS = 4, 12


class Scores(NamedTuple):
    corrections: Corrections  # fitted to all of InferenceX's models
    without_model: dict[str, Corrections]
    points: pd.DataFrame  # a row a point. Its errors are signed shares of the measured means


def score(published: Sequence[Published], configure: Callable[[Keys], Config]) -> Scores:
    deployments = defaultdict(list)
    for index, each in enumerate(published):
        deployments[tuple(each.keys.items())].append(index)
    by_index: dict[int, Case] = {}
    for keys, indexes in deployments.items():
        config = configure(dict(keys))
        system = system_of(config)
        by_index |= {index: Case(config, system, published[index].point) for index in indexes}
    cases = [by_index[index] for index in range(len(published))]

    fit_cases: dict[str, list[Case]] = defaultdict(list)
    for each, case in zip(published, cases, strict=True):
        is_colocated = not case.config.cluster.prefill_instances
        if each.publisher == INFERENCEX and is_colocated and len(each.point.trace) <= FIT_MAX_REQUESTS:
            fit_cases[each.model].append(case)
    corrections = _fit(fit_cases.values())
    without = {model: _fit(v for k, v in fit_cases.items() if k != model) for model in fit_cases}

    simulated = {name: np.full((len(cases), 2), np.nan) for name in ("none", "default", "calibrated")}
    for indexes in deployments.values():
        first, own = published[indexes[0]], [cases[index] for index in indexes]
        unseen = without[first.model] if first.publisher == INFERENCEX else corrections
        simulated["none"][indexes] = _served(simulated_s(own, Corrections()))
        simulated["default"][indexes] = _served(simulated_s(own, unseen))
        simulated["calibrated"][indexes] = _calibrated_s(own, unseen)

    points = pd.DataFrame(map(_labels, published, cases))
    for name, means_s in simulated.items():
        points[[f"ttft_{name}", f"tpot_{name}"]] = means_s / measured_s(cases) - 1
    return Scores(corrections, without, points)


def system_of(config: Config) -> System:
    """With no estimator, which FCFS does not read."""
    prefiller = system_of(config.prefiller()) if config.cluster.prefill_instances else None
    return assemble(config, load_step_time(config))._replace(prefiller=prefiller)


def _fit(by_model: Iterable[Sequence[Case]]) -> Corrections:
    cases = [own[index] for own in by_model for index in _shuffled(len(own))[:FIT_POINTS_A_MODEL]]
    return fit_corrections(cases, START, FITTED)


def _calibrated_s(cases: Sequence[Case], start: Corrections) -> Means:
    """Calibrate on some of one deployment's points, and simulate the others. The fitted ones are NaN."""
    means_s = np.full((len(cases), 2), np.nan)
    count = min(2 * len(cases) // 3, CALIBRATE_MAX_POINTS)
    if count >= CALIBRATE_MIN_POINTS:
        seen, unseen = np.split(_shuffled(len(cases)), [count])
        corrections = fit_deployment([cases[index] for index in seen], start)
        means_s[unseen] = _served(simulated_s([cases[index] for index in unseen], corrections))
    return means_s


def _served(means_s: Means) -> Means:
    """A point that the simulator rejects still counts, as 100% off."""
    return np.nan_to_num(means_s, nan=0.0)


def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def _labels(published: Published, case: Case) -> dict[str, object]:
    model, hardware, (_, trace, load, *_) = case.config.model, case.config.hardware, case.point
    return {
        "name": case.point.name,
        "publisher": published.publisher,
        "model": published.model,
        "architecture": architecture(model),
        "layers": model.layers,
        "hidden_size": model.hidden_size,
        "gpu": hardware.gpu,
        "weight_dtype": hardware.weight_dtype,
        "tensor_parallel": model.tensor_parallel,
        "instances": case.config.cluster.instances,
        "prefill_instances": case.config.cluster.prefill_instances,
        "concurrency": load.concurrency,
        "requests": len(trace),
        "input_tokens": round(trace.input_tokens.mean()),
        "output_tokens": round(trace.output_tokens.mean()),
    }
