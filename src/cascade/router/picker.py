"""The routing decision, and the count of what is in flight."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from cascade.errors import InputError
from cascade.files import digest
from cascade.policy import laar
from cascade.router.config import Address
from cascade.router.features import LANGUAGES, Language, bucket_of, language_of
from cascade.router.fitted import Fitted
from cascade.router.request import Prompt, Refusal, tried_models

_NEED_NO_FIT = ("load_aware", "session_affinity", "least_in_flight", "random")
_UNFITTED = (1.0, 0.0)  # Q and c for those routers, which read neither


class Endpoint:
    def __init__(self, address: Address) -> None:
        self.address = str(address)
        self.session_token = digest(self.address)  # clients need not learn the address
        self.model: str | None = None  # None while it does not answer
        self.waiting = 0
        self.requests_in_flight = 0
        self.tokens_in_flight = 0


class Attempt(NamedTuple):
    prompt: Prompt
    tried_header: str = ""
    session_token: str = ""
    subset: Collection[str] | None = None  # the addresses that the gateway allows, if it says


class _Estimate(NamedTuple):
    tokens: int  # of the prompt: LAAR's T(x)
    by_model: dict[str, tuple[float, float]]  # the chance of success Q(m, x), and the time a token c(m)


@dataclass
class Picker:
    endpoints: Sequence[Endpoint]
    router: str
    fitted: Fitted | None
    alpha: float

    def __post_init__(self) -> None:
        if self.router not in laar.RANKS:
            raise InputError(f"unknown router {self.router!r}; choose from {', '.join(laar.RANKS)}")
        if self.router in _NEED_NO_FIT:
            self.fitted = None
        elif self.fitted is None:
            raise InputError(
                f"router={self.router} needs fitted=FILE, which docs/routing.md shows how to make; "
                f"these need none: {', '.join(_NEED_NO_FIT)}"
            )
        self._estimates = _estimates(self.fitted) if self.fitted else {}

    def choose_model(self, served: Sequence[str]) -> str:
        """Return the first of an endpoint's model names that can be scored, or raise InputError."""
        for model in served:
            if self.fitted is None or model in self.fitted.models:
                return model
        known = ", ".join(self.fitted.models) if self.fitted else ""
        raise InputError(f"it serves {', '.join(served)}, and the fitted file has only {known}")

    def live(self, subset: Collection[str] | None = None) -> list[tuple[Endpoint, str]]:
        """Return the endpoints of `subset` that answer, each with its model. Raise Refusal if there is none."""
        found = [
            (endpoint, endpoint.model)
            for endpoint in self.endpoints
            if endpoint.model is not None and (subset is None or endpoint.address in subset)
        ]
        if not found:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "no endpoint is live")
        return found

    @contextmanager
    def route(self, attempt: Attempt) -> Iterator[tuple[Endpoint, str]]:
        """Pick an endpoint, and yield it with its model. The attempt counts as in flight there until the block ends."""
        live, tried = self.live(attempt.subset), tried_models(attempt.tried_header)
        tokens, by_model = self._estimate(attempt.prompt)
        candidates = []
        for endpoint, model in live:
            success, s_per_token = by_model.get(model, _UNFITTED)
            candidate = laar.Candidate(
                success=success,
                s_per_token=s_per_token,
                tokens=tokens,
                tokens_in_flight=endpoint.tokens_in_flight,
                requests_in_flight=endpoint.requests_in_flight,
                waiting=endpoint.waiting,
                tries=tried.count(model),
                holds_session=endpoint.session_token == attempt.session_token,
            )
            candidates.append(candidate)
        endpoint, model = live[laar.pick(self.router, candidates, random.random(), self.alpha)]
        endpoint.requests_in_flight += 1
        endpoint.tokens_in_flight += tokens
        try:
            yield endpoint, model
        finally:
            endpoint.requests_in_flight -= 1
            endpoint.tokens_in_flight -= tokens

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
