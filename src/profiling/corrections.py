"""What a real vLLM server adds to the sum of its kernels' times. docs/accuracy.md gives each cause."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from cascade.config.checkpoint import Attention, Block, Experts, Mlp
from cascade.config.schema import Config, HardwareConfig, ModelConfig, NonNegative, Positive, Section
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from profiling.matrices import blocks_of

# A copy of paper_figures/gpu_accuracy.json.
DEFAULT_FILE = Path(__file__).with_name("gpu_accuracy.json")
# Steps are bound by memory up to the first size, and by arithmetic from the second.
MEMORY_BOUND_TOKENS, COMPUTE_BOUND_TOKENS = 64, 1024
# Assumed: the copies and small kernels that prepare a step's inputs and sample its tokens.
LAUNCHES_BETWEEN_STEPS = 30
_FAR_TOKENS = 2**21  # past any token budget


class Corrections(Section, frozen=True, kw_only=True):
    """With these defaults, nothing changes."""

    decode_factor: Positive = 1.0  # on the kernels of a step that is bound by memory
    prefill_factor: Positive = 1.0  # on those of a step bound by arithmetic, in which a GPU lowers its clock
    context_factor: Positive = 1.0  # on reading the decodes' KV cache
    launch_us: NonNegative = 0.0  # the CPU's time to launch one kernel, outside a CUDA graph
    expert_token_us: NonNegative = 0.0  # to route one token to a layer's experts and back
    api_request_ms: NonNegative = 0.0  # the API server's time for a request...
    api_token_us: NonNegative = 0.0  # ...and for each token of its prompt
    network_ms: NonNegative = 0.0  # to the server and back, through any proxy


class Calibration(Section, frozen=True, kw_only=True):
    """The content of calibration.json."""

    format_version: int = FORMAT_VERSION
    deployment: str = "an unnamed server"  # what was measured
    points: int = 0
    corrections: Corrections
    ttft_error: float | None = None  # median, on points that the fit did not see
    tpot_error: float | None = None


class _Default(msgspec.Struct):
    corrections: Corrections


@cache
def default_corrections() -> Corrections:
    return read_json(DEFAULT_FILE, _Default).corrections


def read_calibration(path: str) -> Calibration:
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(
            f"hardware.calibration takes none, default or a calibration.json, and {path} is no file"
        )
    return read_json(file, Calibration)


def uses_kernel_data(hardware: HardwareConfig) -> bool:
    return hardware.system is not None and hardware.profile is None


def corrections_of(hardware: HardwareConfig) -> Corrections:
    """Those that `hardware.calibration` names. The default ones correct kernel data, and no other step times."""
    if hardware.calibration == "default":
        return default_corrections() if uses_kernel_data(hardware) else Corrections()
    return (
        Corrections()
        if hardware.calibration == "none"
        else read_calibration(hardware.calibration).corrections
    )


def corrected(system: System, config: Config, corrections: Corrections) -> System:
    if corrections == Corrections():
        return system
    return system._replace(
        step_time=_step_time(system.step_time, config, corrections),
        request_overhead_s=system.request_overhead_s + corrections.network_ms / 1e3,
        api_request_s=corrections.api_request_ms / 1e3,
        api_token_s=corrections.api_token_us / 1e6,
        prefiller=system.prefiller and corrected(system.prefiller, config.prefiller(), corrections),
    )


def _expert_layers(model: ModelConfig) -> int:
    return sum(block.layers for block in blocks_of(model) if isinstance(block, Experts))


def _step_time(kernels: StepTime, config: Config, c: Corrections) -> StepTime:
    graph_tokens = config.engine.cudagraph_tokens
    bends = (MEMORY_BOUND_TOKENS, COMPUTE_BOUND_TOKENS, graph_tokens, graph_tokens + 1, _FAR_TOKENS)
    tokens = np.union1d(kernels.knots_tokens, bends)
    factor = np.interp(
        np.log(np.maximum(tokens, 1)),
        np.log([MEMORY_BOUND_TOKENS, COMPUTE_BOUND_TOKENS]),
        [c.decode_factor, c.prefill_factor],
    )
    routing_ms = _expert_layers(config.model) * c.expert_token_us * tokens / 1e3
    gpu_ms = np.maximum.accumulate(1e3 * kernels.base_s(tokens) * factor + routing_ms)

    # A step too large for a CUDA graph cannot end before the CPU has launched all of its kernels.
    launches_ms = (
        c.launch_us * sum(block.layers * _launches(block) for block in blocks_of(config.model)) / 1e3
    )
    knots = np.union1d(tokens, [round(float(np.interp(launches_ms, gpu_ms, tokens)))])
    base_ms = np.maximum(np.interp(knots, tokens, gpu_ms), launches_ms * (knots > graph_tokens))
    # Without async scheduling, the GPU waits while the CPU prepares the next step.
    gap_ms = 0 if config.engine.async_scheduling else LAUNCHES_BETWEEN_STEPS * c.launch_us / 1e3
    fitted_to = "published" if config.hardware.calibration == "default" else "this server's"
    return replace(
        kernels,
        source=f"{kernels.source}, with corrections fitted to {fitted_to} measurements",
        knots_tokens=tuple(knots.tolist()),
        base_ms=tuple((base_ms + gap_ms).tolist()),
        pair_ms=kernels.pair_ms * c.prefill_factor,
        kv_token_ms=kernels.kv_token_ms * c.context_factor,
        decode_ms=kernels.decode_ms * c.context_factor,
    )


def _launches(block: Block) -> int:
    """About how many kernels one such block runs, with its norm and its all-reduce."""
    if isinstance(block, Mlp):
        return 5  # two products, and the activation between them
    if isinstance(block, Experts):
        return 11 + 3 * (block.shared_width > 0)  # it also scores, picks, sorts, scatters, gathers and sums
    if isinstance(block, Attention):
        return 7  # two products, the rotation, the cache's write, and attention itself
    return 11  # the other kinds project in more steps
