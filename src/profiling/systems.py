"""From settings to the System that the simulator runs: profile → step time → estimator."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cascade.config.schema import Config, HardwareConfig
from cascade.errors import InputError
from cascade.files import cache_dir, digest, read_json, sha256, source_digest, write_json
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from profiling import footprint
from profiling.estimator_fit import EstimatorFit, fit_estimator, unfitted
from profiling.profile import read_profile

T = TypeVar("T")
log = logging.getLogger("cascade")


def step_time_key(config: Config) -> str:
    """A name for all that decides the profile, and the step time fitted to it."""
    hardware = replace(config.hardware, step_overhead_ms=0.0, request_overhead_ms=0.0)
    if hardware.profile:
        hardware = replace(hardware, profile=sha256(Path(hardware.profile).expanduser()))
    code = source_digest(*(f"profiling/{name}" for name in ("kernels", "profile", "step_fit", "systems")))
    return digest(replace(config.model, paper=None), hardware, config.fit.seed, code)


def estimator_key(config: Config) -> str:
    """A name for all that decides the estimator and the guardband."""
    code = source_digest("profiling", "cascade/sim", "cascade/policy", "cascade/traces")
    return digest(step_time_key(config), config.hardware, config.engine, config.fit, code)


def linear_step_time(hardware: HardwareConfig) -> StepTime:
    if hardware.base_ms + hardware.per_token_ms == 0:
        raise InputError("a step must take some time: set hardware.base_ms or hardware.per_token_ms")
    return StepTime(
        source=f"assumed: {hardware.base_ms:g} ms + {hardware.per_token_ms:g} ms a token",
        knots_tokens=(0, 1000),
        base_ms=(hardware.base_ms, hardware.base_ms + 1000 * hardware.per_token_ms),
    )


def calibrate(config: Config, step_time: StepTime) -> EstimatorFit:
    """γ is one value a model, so it is fitted on the HBM that the GPUs have, whatever `memory` says."""
    return fit_estimator(config, assemble(config.changed({"memory.hbm_tokens": None}), step_time))


def assemble(config: Config, step_time: StepTime, fit: EstimatorFit | None = None) -> System:
    model, hardware = config.model, config.hardware
    return System(
        step_time=replace(
            step_time, base_ms=tuple(ms + hardware.step_overhead_ms for ms in step_time.base_ms)
        ),
        estimator=fit.estimator if fit else unfitted(config),
        kv_bytes_per_token=footprint.kv_bytes_per_token(model, hardware),
        hbm_tokens=config.memory.hbm_tokens or footprint.hbm_tokens(model, hardware),
        context_tokens=model.context_tokens,
        request_overhead_s=hardware.request_overhead_ms / 1e3,
    )


def load_system(config: Config) -> System:
    """Profile and fit on first use, and read the cache after that."""
    footprint.hbm_tokens(config.model, config.hardware)  # fails early if the weights do not fit
    step_time = _cached(f"step_time-{step_time_key(config)}", StepTime, lambda: _step_time(config))
    fit = _cached(f"estimator-{estimator_key(config)}", EstimatorFit, lambda: calibrate(config, step_time))
    return assemble(config, step_time, fit)


def _step_time(config: Config) -> StepTime:
    if config.hardware.system is None and config.hardware.profile is None:
        return linear_step_time(config.hardware)
    # Imported here, since they are slow to import and a warm cache needs neither.
    from profiling.kernels import sample_kernels
    from profiling.step_fit import fit_step_time

    if config.hardware.profile:
        return fit_step_time(read_profile(config.hardware.profile))
    return fit_step_time(sample_kernels(config.model, config.hardware, config.fit.seed))


def _cached(name: str, schema: type[T], make: Callable[[], T]) -> T:
    path = cache_dir() / "fits" / f"{name}.json"
    with suppress(InputError):  # absent or damaged
        return read_json(path, schema)
    log.info("Fitting the %s; later runs reuse it.", name.partition("-")[0].replace("_", " "))
    value = make()
    write_json(path, value)
    return value
