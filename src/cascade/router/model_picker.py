"""Choose among different models, by the routers of policy/laar.py."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cascade.errors import InputError
from cascade.policy import laar
from cascade.router.endpoint import Placement
from cascade.router.features import LANGUAGES, Language, bucket_of, language_of
from cascade.router.fitted import Fitted
from cascade.router.picker import Attempt, Picker
from cascade.router.prompt import Prompt
from cascade.router.request import tried_models

_NEED_A_FIT = ("laar", "fastest_untried")
_UNFITTED = (1.0, 0.0)  # Q and c for the other routers, which read neither


class _Estimate(NamedTuple):
    tokens: int  # of the prompt: LAAR's T(x)
    by_model: dict[str, tuple[float, float]]  # the chance of success Q(m, x), and the time a token c(m)


@dataclass
class ModelPicker(Picker):
    fitted: Fitted | None
    alpha: float

    def __post_init__(self) -> None:
        if self.router not in _NEED_A_FIT:
            self.fitted = None
        elif self.fitted is None:
            raise InputError(
                f"router={self.router} needs fitted=FILE, which docs/routing.md shows how to make; "
                "the other routers there, such as llm_d, need none"
            )
        self._estimates = _estimates(self.fitted) if self.fitted else {}

    def usable_models(self, served: Sequence[str]) -> Sequence[str]:
        """An endpoint stands for one model: the first that can be scored."""
        for model in served:
            if self.fitted is None or model in self.fitted.models:
                return [model]
        known = ", ".join(self.fitted.models) if self.fitted else ""
        raise InputError(f"it serves {', '.join(served)}, and the fitted file has only {known}")

    def route(self, attempt: Attempt) -> Placement:
        live, tried = self.live(attempt.subset), tried_models(attempt.tried_header)
        tokens, by_model = self._estimate(attempt.prompt)
        candidates = []
        for endpoint in live:
            model = endpoint.models[0]
            success, s_per_token = by_model.get(model, _UNFITTED)
            candidate = laar.Candidate(
                success=success,
                s_per_token=s_per_token,
                tokens=tokens,
                tokens_in_flight=endpoint.tokens_in_flight,
                requests_in_flight=endpoint.requests_in_flight,
                waiting=endpoint.metrics.waiting or 0,
                tries=tried.count(model),
                holds_session=endpoint.session_token == attempt.session_token,
            )
            candidates.append(candidate)
        endpoint = live[laar.pick(self.router, candidates, random.random(), self.alpha)]
        return Placement(endpoint, endpoint.models[0], tokens)

    def _estimate(self, prompt: Prompt) -> _Estimate:
        if self.fitted is None:
            return _Estimate(0, {})
        if prompt.tokens:
            bucket = bucket_of(prompt.tokens, self.fitted.bucket_tokens)
        else:
            bucket = bucket_of(prompt.chars, self.fitted.bucket_chars)
        return self._estimates[language_of(prompt.text), bucket]


def _estimates(fitted: Fitted) -> dict[tuple[Language, int], _Estimate]:
    """Work out the estimates for every language and length bucket in advance, since load does not change them."""
    return {
        (language, bucket): _Estimate(
            tokens,
            {model: (fit.success(language, bucket), fit.s_per_token) for model, fit in fitted.models.items()},
        )
        for language in LANGUAGES
        for bucket, tokens in enumerate(fitted.bucket_tokens)
    }
