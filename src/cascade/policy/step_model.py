"""What a policy expects a step to take: the hardware's profile, corrected by the error that it has observed."""

from typing import Annotated, NamedTuple

from cascade.policy.budget import Estimator

# 16, 24, 32, 48 and so on. A step's time does not grow evenly with its tokens: it jumps where CUDA graphs end.
SIZES = (1, *(size << power for power in range(3, 14) for size in (2, 3)))
_STEPS_REMEMBERED = 16


class StepModel(NamedTuple):
    """The terms of the simulator's `StepTime`, in seconds."""

    base_s: Annotated[tuple[float, ...], len(SIZES)]  # for each of SIZES
    mixed_s: float
    pair_s: float
    kv_token_s: float
    decode_s: float


class Load(NamedTuple):
    """An instance, as far as the time of its next step depends on it."""

    model: StepModel
    error: float  # the time that its recent steps took, over the time that the model gave them
    most_tokens: int  # in a step
    decodes: int
    context_tokens: int  # summed over the decodes


def from_estimator(estimator: Estimator) -> StepModel:
    """A straight line, for a scheduler.json that has no step times."""
    base_s, mixed_s, token_s, pair_s, kv_token_s, _ = estimator.coefficients
    return StepModel(tuple(base_s + token_s * size for size in SIZES), mixed_s, pair_s, kv_token_s, 0.0)


def attention_pairs(chunk_tokens: int, prefix_tokens: int) -> float:
    return chunk_tokens * (prefix_tokens + chunk_tokens / 2)


def step_s(load: Load, prefill_tokens: int, pairs: float) -> float:
    """The time of a step that has these prefill tokens and attention pairs beside the decodes."""
    model = load.model
    return load.error * (
        _base_s(model, load.decodes + prefill_tokens)
        + (model.mixed_s if load.decodes and prefill_tokens else 0.0)
        + model.pair_s * pairs
        + model.kv_token_s * load.context_tokens
        + model.decode_s * load.decodes
    )


def prefill_s(load: Load, new_tokens: int, cached_tokens: int) -> float:
    """The time of a whole prefill that goes first, in the largest steps."""
    chunk_tokens = max(load.most_tokens - load.decodes, 1)
    full_steps = (new_tokens - 1) // chunk_tokens
    last_s = step_s(load, new_tokens - full_steps * chunk_tokens, attention_pairs(new_tokens, cached_tokens))
    return last_s + full_steps * step_s(load, chunk_tokens, 0.0) if full_steps else last_s


def corrected_error(error: float, predicted_s: float, observed_s: float) -> float:
    """Take account of one more step. A stall says little of the steps to come, so a step counts as double at most."""
    return error * (1 + (min(observed_s / predicted_s, 2.0) - 1) / _STEPS_REMEMBERED)


def _base_s(model: StepModel, tokens: int) -> float:
    """Linear between the sizes, and along the last segment past them."""
    above = 1
    while above < len(SIZES) - 1 and SIZES[above] < tokens:
        above += 1
    low_s, high_s = model.base_s[above - 1], model.base_s[above]
    return low_s + (high_s - low_s) * (tokens - SIZES[above - 1]) / (SIZES[above] - SIZES[above - 1])
