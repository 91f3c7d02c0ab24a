"""How far a simulated result can be trusted, in one line."""

import math
from functools import cache

import msgspec

from cascade.config.checkpoint import Attention, Experts, LatentAttention, Mlp
from cascade.config.schema import Config, ModelConfig
from cascade.files import read_json
from profiling.corrections import DEFAULT_FILE, read_calibration, uses_kernel_data
from profiling.matrices import blocks_of

_SAME_CHIP = {"gb200": "b200", "gb300": "b300"}


class Setting(msgspec.Struct, frozen=True):
    """A model on a GPU, and the median errors on its published measurements, which no fit saw."""

    model: str
    gpu: str
    architecture: str
    layers: int
    hidden_size: int
    points: int
    # Under each value of `hardware.calibration`.
    ttft_none: float | None
    tpot_none: float | None
    ttft_default: float | None
    tpot_default: float | None


class _Published(msgspec.Struct):
    settings: list[Setting]


def architecture(model: ModelConfig) -> str:
    blocks = blocks_of(model)
    usual = (Attention, LatentAttention, Mlp, Experts)
    if any(not isinstance(block, usual) or getattr(block, "indexer", None) for block in blocks):
        return "hybrid or sparse-attention"
    return "MoE" if any(isinstance(block, Experts) for block in blocks) else "dense"


def describe(config: Config) -> str:
    model, hardware = config.model, config.hardware
    return f"{model.name} in {hardware.weight_dtype} on {model.tensor_parallel} × {hardware.name}"


def trust_line(config: Config) -> str:
    model, hardware = config.model, config.hardware
    if config.cluster.prefill_instances:
        return "The error on a real server is little known for separate prefill: docs/accuracy.md has what there is."
    if hardware.calibration not in ("none", "default"):
        return _calibrated_line(config)
    if not uses_kernel_data(hardware):
        return "The error on a real server is unknown: these step times are not from kernel data."
    gpu, kind = _SAME_CHIP.get(str(hardware.gpu), hardware.gpu), architecture(model)
    alike = [each for each in _settings() if (each.gpu, each.architecture) == (gpu, kind)]
    if not alike:
        return (
            f"The error on a real server is unknown: no {kind} model was checked on {hardware.gpu}. "
            "`cascade calibrate` measures it."
        )
    nearest = min(alike, key=lambda each: (abs(math.log(_size(each) / _size(model))), -each.points))
    errors = (getattr(nearest, f"{metric}_{hardware.calibration}") for metric in ("ttft", "tpot"))
    return (
        f"On the nearest measured setting, {nearest.model} on {nearest.gpu} ({_points(nearest.points)}), "
        f"{_errors(*errors)}."
    )


def _calibrated_line(config: Config) -> str:
    calibration = read_calibration(config.hardware.calibration)
    if calibration.deployment != describe(config):
        return (
            f"The error on a real server is unknown: the calibration is of {calibration.deployment}, "
            f"and this is {describe(config)}."
        )
    errors = _errors(calibration.ttft_error, calibration.tpot_error)
    return f"Calibrated on {_points(calibration.points)}; on points left out of the fit, {errors}."


@cache
def _settings() -> list[Setting]:
    return read_json(DEFAULT_FILE, _Published).settings


def _size(model: Setting | ModelConfig) -> int:
    return model.layers * model.hidden_size**2


def _points(count: int) -> str:
    return f"{count} point{'s' * (count != 1)}"


def _errors(ttft: float | None, tpot: float | None) -> str:
    ttft_text, tpot_text = ("unknown" if error is None else f"{error:.0%}" for error in (ttft, tpot))
    return f"the median error is {ttft_text} in mean TTFT and {tpot_text} in mean TPOT"
