"""How long one engine step takes."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascade.files import FORMAT_VERSION
from cascade.policy.step_model import SIZES, StepModel


class StepTime(msgspec.Struct, frozen=True, kw_only=True):
    """A step takes base(batched tokens) + mixed + pair × attention pairs + the decodes' own time.

    A chunk of c tokens after p earlier ones makes c × (p + c / 2) attention pairs.
    A decode takes `decode_ms`, and `kv_token_ms` for each token of its context.
    """

    format_version: int = FORMAT_VERSION
    source: str  # what the numbers rest on, for figures and summaries
    knots_tokens: tuple[int, ...]
    base_ms: tuple[float, ...]
    mixed_ms: float = 0.0  # only when prefills and decodes share the step
    pair_ms: float = 0.0
    kv_token_ms: float = 0.0
    decode_ms: float = 0.0  # to read a window or a state, which does not grow with the context
    heldout_error: float | None = None  # mean relative error on steps that the fit did not see

    def base_s(self, tokens: ArrayLike) -> NDArray[np.float64]:
        """Linear between the knots, and along the last segment past them."""
        knots, base_ms = self.knots_tokens, self.base_ms
        slope = (base_ms[-1] - base_ms[-2]) / (knots[-1] - knots[-2])
        batched = np.asarray(tokens, dtype=np.float64)
        return (
            np.asarray(np.interp(batched, knots, base_ms) + slope * np.maximum(batched - knots[-1], 0)) / 1e3
        )

    def model(self) -> StepModel:
        """What a policy is told of these times."""
        terms_ms = self.mixed_ms, self.pair_ms, self.kv_token_ms, self.decode_ms
        return StepModel(tuple(self.base_s(SIZES).tolist()), *(ms / 1e3 for ms in terms_ms))

    def step_s(
        self, chunk_tokens: ArrayLike, prefix_tokens: ArrayLike, decodes: ArrayLike, context_tokens: ArrayLike
    ) -> NDArray[np.float64]:
        """A step of one prefill chunk beside `decodes` decodes whose contexts sum to `context_tokens`."""
        chunk, prefix, count, context = (
            np.asarray(each, dtype=np.float64)
            for each in (chunk_tokens, prefix_tokens, decodes, context_tokens)
        )
        extra_ms = (
            self.mixed_ms * ((chunk > 0) & (count > 0))
            + self.pair_ms * chunk * (prefix + chunk / 2)
            + self.kv_token_ms * context
            + self.decode_ms * count
        )
        return self.base_s(chunk + count) + extra_ms / 1e3

    def prefill_s(
        self,
        token_budget: int,
        new_tokens: ArrayLike,
        cached_tokens: ArrayLike = 0,
        decodes: ArrayLike = 0,
        context_tokens: ArrayLike = 0,
    ) -> NDArray[np.float64]:
        """A whole chunked prefill under a steady decode load. By default it runs alone."""
        chunk = token_budget - np.asarray(decodes)
        full, rest = np.divmod(np.asarray(new_tokens), chunk)
        # Time is linear in the prefix, so the full chunks average out at the middle one.
        middle_s = self.step_s(chunk, cached_tokens + (full - 1) * chunk / 2, decodes, context_tokens)
        last_s = self.step_s(rest, cached_tokens + full * chunk, decodes, context_tokens)
        return np.asarray(full * middle_s + (rest > 0) * last_s)
