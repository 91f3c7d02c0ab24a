"""From settings to the step-time model. Nothing here depends on the engine, so an edit to that refits none of it."""

from pathlib import Path

from msgspec.structs import replace

from cascade.config.schema import Config, HardwareConfig
from cascade.errors import InputError
from cascade.files import digest, sha256
from cascade.sim.step_time import StepTime
from cascade.source import code_digest
from profiling.profile import read_profile


def step_time_key(config: Config) -> str:
    """Return a name for all that decides the profile, and the step time fitted to it."""
    hardware = replace(config.hardware, step_overhead_ms=0.0, request_overhead_ms=0.0, calibration="none")
    if hardware.profile:
        hardware = replace(hardware, profile=sha256(Path(hardware.profile).expanduser()))
    return digest(replace(config.model, paper=None), hardware, config.fit.seed, code_digest(__name__))


def make_step_time(config: Config) -> StepTime:
    """Fit the step time to `hardware.profile`, or else to sampled kernels. Linear hardware needs no fit."""
    if config.hardware.system is None and config.hardware.profile is None:
        return linear_step_time(config.hardware)
    # Imported here, since they are slow to import and a warm cache needs neither.
    from profiling.kernels import sample_kernels
    from profiling.step_fit import fit_step_time

    if config.hardware.profile:
        return fit_step_time(read_profile(config.hardware.profile))
    return fit_step_time(sample_kernels(config.model, config.hardware, config.fit.seed))


def linear_step_time(hardware: HardwareConfig) -> StepTime:
    if hardware.base_ms + hardware.per_token_ms == 0:
        raise InputError("a step must take some time: set hardware.base_ms or hardware.per_token_ms")
    return StepTime(
        source=f"assumed: {hardware.base_ms:g} ms + {hardware.per_token_ms:g} ms a token",
        knots_tokens=(0, 1000),
        base_ms=(hardware.base_ms, hardware.base_ms + 1000 * hardware.per_token_ms),
    )
