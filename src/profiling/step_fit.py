"""Fit the step-time formula to a profile."""

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from cascade.errors import InputError
from cascade.sim.step_time import StepTime
from profiling.profile import Profile, Provenance

# Kernels work in tiles, so time can jump just past a power of two. Those get a knot on either side.
KNOTS_TOKENS = (
    *(1, 2, 4, 8, 16, 32, 48, 64, 65, 96, 128, 129, 192, 256, 257, 384, 512, 513),
    *(768, 1024, 1536, 2048, 3072, 4096, 6144, 8192),
)
HOLD_OUT_EVERY = 5
MIN_STEPS = 20
MIN_BASE_MS = 1e-3  # a step that took no time would stop the simulator's clock


def fit_step_time(profile: Profile) -> StepTime:
    """Fit four steps in five by least squares on relative error, and score the fit on the fifth."""
    steps = np.array(
        [profile.chunk_tokens, profile.prefix_tokens, profile.decodes, profile.context_tokens], dtype=float
    )
    step_ms = np.array(profile.step_ms)
    if len(step_ms) < MIN_STEPS:
        raise InputError(f"the profile has {len(step_ms)} steps, and a fit needs at least {MIN_STEPS}")
    held_out = np.arange(len(step_ms)) % HOLD_OUT_EVERY == 0
    fitted = _fit(steps[:, ~held_out], step_ms[~held_out], step_ms[~held_out], profile.provenance)
    if profile.measured:
        # Errors relative to noisy times favour the fast ones. Relative to a first fit, they do not.
        typical_ms = 1e3 * fitted.step_s(*steps[:, ~held_out])
        fitted = _fit(steps[:, ~held_out], step_ms[~held_out], typical_ms, profile.provenance)
    errors = np.abs(1e3 * fitted.step_s(*steps[:, held_out]) / step_ms[held_out] - 1)
    return msgspec.structs.replace(fitted, heldout_error=float(errors.mean()))


def _fit(
    steps: NDArray[np.float64], step_ms: NDArray[np.float64], unit_ms: NDArray[np.float64], origin: Provenance
) -> StepTime:
    chunk, prefix, decodes, context = steps
    tokens = chunk + decodes
    knots = _knots(tokens)
    # Base is a constant plus a rise between each two knots. No rise is negative, so it never slopes down.
    rises = np.clip((tokens[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    mixed = (chunk > 0) & (decodes > 0)
    columns = [mixed, chunk * (prefix + chunk / 2), context]
    if origin.model.checkpoint.blocks:  # a dense transformer's decode has no cost of a fixed size
        columns.append(decodes)
    terms = np.column_stack([*columns, np.ones_like(tokens), rises])
    scale = np.maximum(terms.max(axis=0), 1)  # the terms span nine orders of magnitude
    weights, _ = nnls(terms / scale / unit_ms[:, None], step_ms / unit_ms - MIN_BASE_MS / unit_ms)
    terms_ms, rises_ms = np.split(weights / scale, [len(columns)])
    return StepTime(
        source=origin.source,
        knots_tokens=tuple(int(knot) for knot in knots),
        base_ms=tuple((MIN_BASE_MS + np.cumsum(rises_ms)).tolist()),
        **dict(zip(("mixed_ms", "pair_ms", "kv_token_ms", "decode_ms"), terms_ms.tolist(), strict=False)),
    )


def _knots(tokens: NDArray[np.float64]) -> NDArray[np.float64]:
    """Move each knot to the nearest sampled batch size, so that none rests on no data."""
    sizes = np.unique(tokens)
    if len(sizes) < 2:
        raise InputError("the profile's steps all batch the same number of tokens, and a fit needs two sizes")
    nearest = np.abs(sizes[:, None] - KNOTS_TOKENS).argmin(axis=0)
    return np.unique([sizes[0], *sizes[nearest], sizes[-1]])
