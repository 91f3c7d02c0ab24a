"""From settings to the System that the simulator runs: profile → step time → estimator."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from cascade.config.schema import Config, LoadConfig
from cascade.errors import InputError
from cascade.files import cache_dir, digest, read_json, write_json
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.source import code_digest
from profiling import footprint
from profiling.corrections import corrected, corrections_of
from profiling.estimator_fit import EstimatorFit, fit_estimator, unfitted
from profiling.step_times import make_step_time, step_time_key

T = TypeVar("T")
log = logging.getLogger("cascade")


def estimator_key(config: Config) -> str:
    """Return a name for all that decides the estimator and the guardband."""
    hardware = config.hardware, corrections_of(config.hardware)
    return digest(step_time_key(config), hardware, config.engine, config.fit, code_digest(__name__))


def calibrate(config: Config, step_time: StepTime) -> EstimatorFit:
    """Fit the TTFT estimator and its guardband γ.

    A model has one γ, so it is fitted on the HBM that the GPUs have, whatever `memory.hbm_tokens` or the policy says.
    """
    config = config.changed({"load": LoadConfig(speedup=1.0)})  # the fit chooses its own rate
    whole_hbm = config.changed({"memory.hbm_tokens": None, "policy.max_token_budget": 0})
    return fit_estimator(config, assemble(whole_hbm, step_time))


def assemble(config: Config, step_time: StepTime, fit: EstimatorFit | None = None) -> System:
    model, hardware = config.model, config.hardware
    system = System(
        step_time=replace(
            step_time, base_ms=tuple(ms + hardware.step_overhead_ms for ms in step_time.base_ms)
        ),
        estimator=fit.estimator if fit else unfitted(config),
        kv_bytes_per_token=footprint.kv_bytes_per_token(model, hardware),
        hbm_tokens=config.memory.hbm_tokens or footprint.hbm_tokens(model, hardware, config.served_engine),
        context_tokens=model.context_tokens,
        request_overhead_s=hardware.request_overhead_ms / 1e3,
        window_bytes_per_token=footprint.window_bytes_per_token(model, hardware),
        window_tokens=footprint.window_tokens(model),
        state_bytes=footprint.state_bytes(model),
    )
    return corrected(system, config, corrections_of(hardware))


def load_step_time(config: Config) -> StepTime:
    return _cached(f"step_time-{step_time_key(config)}", StepTime, lambda: make_step_time(config))


def load_system(config: Config) -> System:
    """Profile and fit on first use, and read the cache after that."""
    footprint.hbm_tokens(
        config.model, config.hardware, config.served_engine
    )  # fails if the weights do not fit
    step_time = load_step_time(config)
    fit = _cached(f"estimator-{estimator_key(config)}", EstimatorFit, lambda: calibrate(config, step_time))
    return with_prefiller(config, assemble(config, step_time, fit))


def with_prefiller(config: Config, system: System) -> System:
    """Add the system of `cluster.prefill_instances`, which has fits of its own if it is unlike a decoder."""
    if not config.cluster.prefill_instances:
        return system
    own = config.prefiller()
    if config.hardware.profile and own.model != config.model:
        raise InputError(
            "hardware.profile times one width, so cluster.prefill_tensor_parallel cannot be another"
        )
    is_alike = (own.model, own.engine) == (config.model, config.engine)
    return system._replace(prefiller=system if is_alike else load_system(own))


def _cached(name: str, schema: type[T], make: Callable[[], T]) -> T:
    path = cache_dir() / "fits" / f"{name}.json"
    with suppress(InputError):  # absent or damaged
        return read_json(path, schema)
    log.info("Fitting the %s; later runs reuse it.", name.partition("-")[0].replace("_", " "))
    value = make()
    write_json(path, value)
    return value
