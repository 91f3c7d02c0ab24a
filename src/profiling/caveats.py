"""What a reader should know before relying on a simulated result."""

from dataclasses import replace

from cascade.config.schema import Config
from cascade.results.result import Result
from profiling.footprint import bits, weights_are_narrowed
from profiling.trust import trust_line


def caveats(config: Config) -> dict[str, str]:
    """Return each sentence that applies, under its key in the summary."""
    found = {}
    if not config.hardware.profile and weights_are_narrowed(config.model, config.hardware):
        found["precision_note"] = _precision_note(config)
    if config.preset == "vllm" or config.hardware.calibration != "none":
        found["trust"] = trust_line(config)
    return found


def with_caveats(result: Result, config: Config) -> Result:
    return replace(result, summary=result.summary | caveats(config))


def _precision_note(config: Config) -> str:
    checkpoint = config.model.checkpoint
    widest = max((checkpoint.weight_dtype, *dict(checkpoint.other_dtypes).values()), key=bits)
    return (
        f"These {config.hardware.weight_dtype} weights are narrower than the checkpoint's {widest} ones, so it "
        "must be quantized to run like this; hardware.weight_dtype=auto simulates it as it is."
    )
