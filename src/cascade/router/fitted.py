"""The file of LAAR's fitted coefficients. Read it with `cascade.files.read_json`."""

import math
from collections.abc import Sized
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta

from cascade.config.schema import Count, Positive
from cascade.files import FORMAT_VERSION
from cascade.router.features import Language

# Bounded, so that a sum of three never rounds Q to 0.
Logit = Annotated[float, Meta(ge=-100, le=100)]


class ModelFit(msgspec.Struct, frozen=True, kw_only=True):
    """One model's time a token, LAAR's c(m), and the logistic regression of its success on language and length."""

    s_per_token: Positive
    intercept: Logit
    language: dict[Language, Logit]  # one that was not measured adds nothing
    bucket: list[Logit]

    def success(self, language: Language, bucket: int) -> float:
        """Return the chance that the model answers such a prompt correctly, which is LAAR's Q(m, x)."""
        return 1 / (1 + math.exp(-(self.intercept + self.language.get(language, 0.0) + self.bucket[bucket])))


class Fitted(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    source: str  # what was measured, and on what
    bucket_chars: Annotated[list[Count], Meta(min_length=1)]  # each length bucket's typical prompt...
    bucket_tokens: list[Count]  # ...and its tokens, LAAR's T(x)
    models: Annotated[dict[str, ModelFit], Meta(min_length=1)]  # by the name that the server gives it

    def __post_init__(self) -> None:
        if any(shorter >= longer for shorter, longer in pairwise(self.bucket_chars)):
            raise ValueError("bucket_chars must ascend")
        lists: dict[str, Sized] = {
            "bucket_tokens": self.bucket_tokens,
            **{name: fit.bucket for name, fit in self.models.items()},
        }
        for name, values in lists.items():
            if len(values) != len(self.bucket_chars):
                raise ValueError(
                    f"{name} has {len(values)} buckets, and bucket_chars {len(self.bucket_chars)}"
                )
