"""Fit the TTFT estimator in the paper's four regimes, and then the guardband γ."""

from typing import NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LONE_INSTANCE, Config, PolicyConfig
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION
from cascade.policy.budget import Estimator, Terms, prefill_features
from cascade.sim.engine import Engine
from cascade.sim.records import Table
from cascade.sim.state import Request
from cascade.sim.system import System
from cascade.traces.trace import Trace

_MIN_SAMPLES = 100


class Accuracy(msgspec.Struct, frozen=True):
    mae_s: float
    pearson_r: float | None  # undefined when every time is the same


class EstimatorFit(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    estimator: Estimator
    heldout: dict[str, Accuracy]  # by regime
    calibration_requests: int
    calibration_qps: float


class Regime(NamedTuple):
    """A row a request: the estimator's features, and the prefill time that it should predict."""

    features: NDArray[np.float64]
    prefill_s: NDArray[np.float64]

    def predict_s(self, estimator: Estimator) -> NDArray[np.float64]:
        return self.features @ estimator.coefficients


def unfitted(config: Config) -> Estimator:
    """For runs whose policy reads no estimate."""
    return Estimator((0.0,) * 6, config.engine.token_budget, config.engine.slots - 1, 0, 1.0)


def fit_estimator(config: Config, system: System) -> EstimatorFit:
    """Depends only on the model, the hardware, and the `engine` and `fit` settings."""
    from sklearn.linear_model import LinearRegression

    requests, qps = _calibration_run(config, system)
    mean_context = requests["context_seen_tokens"].sum() / max(requests["decodes_seen"].sum(), 1)
    max_context = int(min(mean_context * system.estimator.max_decodes, _most_context_tokens(system)))
    estimator = system.estimator._replace(max_context_tokens=max_context)
    samples = regimes(requests, system._replace(estimator=estimator))

    # Even rows are fitted and odd rows held out. The weights keep long prompts from deciding the fit.
    features = np.concatenate([regime.features[::2] for regime in samples.values()])
    prefill_s = np.concatenate([regime.prefill_s[::2] for regime in samples.values()])
    scale = np.maximum(features.mean(axis=0), 1)
    model = LinearRegression(fit_intercept=False, positive=True)
    model.fit(features / scale, prefill_s, sample_weight=1 / prefill_s)
    # Rounded, so that the last bits of a linear algebra library cannot change a simulation.
    coefficients = cast(Terms, tuple(float(f"{w:.6g}") for w in model.coef_ / scale))
    estimator = estimator._replace(coefficients=coefficients)

    actual = samples["actual_load"]
    mean_s = (actual.predict_s(estimator) + samples["max_load"].predict_s(estimator)) / 2
    needed = np.quantile(actual.prefill_s / mean_s, config.fit.coverage, method="inverted_cdf")
    return EstimatorFit(
        estimator=estimator._replace(guardband=max(float(np.ceil(needed * 1e4) / 1e4), 1.0)),
        heldout={
            name: accuracy(regime.predict_s(estimator)[1::2], regime.prefill_s[1::2])
            for name, regime in samples.items()
        },
        calibration_requests=len(actual.prefill_s),
        calibration_qps=qps,
    )


def run_without_slos(config: Config, system: System, trace: Trace) -> Table[Request]:
    return Engine.from_config(config, system, trace, [(np.inf, np.inf)] * len(trace.classes)).run().requests


def regimes(requests: Table[Request], system: System) -> dict[str, Regime]:
    """The four regimes, for the requests of an FCFS run that were never preempted.

    `actual_load` is what happened in the run. The other three did not happen, so they are stepped through
    the step-time model at a steady load. The loaded ones add the time that other prefills cost it in the run.
    """
    kept = ~requests["rejected"] & (requests["preemptions"] == 0)
    tokens, cached, decodes, context = (
        requests[name][kept]
        for name in ("input_tokens", "cached_tokens", "decodes_seen", "context_seen_tokens")
    )
    estimator = system.estimator
    inputs = {
        "zero_load_recompute": (tokens, 0, 0, 0),
        "actual_load_recompute": (tokens, 0, decodes, context),
        "actual_load": (tokens - cached, cached, decodes, context),
        "max_load": (tokens - cached, cached, estimator.max_decodes, estimator.max_context_tokens),
    }
    times_s = {name: system.step_time.prefill_s(estimator.token_budget, *x) for name, x in inputs.items()}
    sharing_s = requests["prefill_s"][kept] - system.outside_s(tokens) - times_s["actual_load"]
    for name in ("actual_load_recompute", "actual_load", "max_load"):
        # Never below the steady time: a load that fell during the real prefill says nothing of the others.
        times_s[name] += sharing_s if name == "actual_load" else np.maximum(sharing_s, 0)
    features = np.vectorize(prefill_features, otypes=[float] * len(estimator.coefficients))
    return {
        name: Regime(np.column_stack(features(estimator.token_budget, *x)), times_s[name])
        for name, x in inputs.items()
    }


def accuracy(predicted_s: NDArray[np.float64], actual_s: NDArray[np.float64]) -> Accuracy:
    varies = np.ptp(predicted_s) > 0 and np.ptp(actual_s) > 0
    return Accuracy(
        mae_s=float(np.abs(predicted_s - actual_s).mean()),
        pearson_r=float(np.corrcoef(predicted_s, actual_s)[0, 1]) if varies else None,
    )


def _most_context_tokens(system: System) -> float:
    """What HBM allows the decodes' contexts to sum to. Only the layers with full attention hold all of each."""
    full_bytes = system.kv_bytes_per_token - system.window_bytes_per_token
    return system.hbm_tokens * system.kv_bytes_per_token // full_bytes if full_bytes else np.inf


def _calibration_run(config: Config, system: System) -> tuple[Table[Request], float]:
    """FCFS on one instance with no pools, at a fixed share of the rate that it sustains when saturated."""
    from cascade.traces.standin import calibration_trace  # slow to import, and a cached fit does not need it

    trace = calibration_trace(config.fit.seed)
    config = config.changed(LONE_INSTANCE | {"policy": PolicyConfig(name="calibration")})
    saturated = run_without_slos(config.changed({"load.speedup": 1e9}), system, trace)
    if (~saturated["rejected"]).sum() < _MIN_SAMPLES:
        raise InputError(
            f"{config.model.name} holds only {min(system.context_tokens, system.hbm_tokens)} tokens of "
            "context, too few to fit the TTFT estimator on the calibration trace"
        )
    duration_s = float(np.nanmax(saturated["first_token_s"])) / config.fit.utilization
    config = config.changed({"load.speedup": float(np.ptp(trace.arrival_s)) / duration_s})
    return run_without_slos(config, system, trace), len(trace) / duration_s
