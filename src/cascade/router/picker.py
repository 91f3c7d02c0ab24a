"""The routing decision's interface."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from cascade.router.endpoint import Endpoint, Placement
from cascade.router.prompt import Prompt
from cascade.router.request import Refusal


class Attempt(NamedTuple):
    prompt: Prompt
    tried_header: str = ""
    session_token: str = ""
    subset: Collection[str] | None = None  # the addresses that the gateway allows, if it says
    model: str = ""  # as the client names it
    session_id: str = ""
    cache_salt: str = ""
    class_name: str = ""
    tenant: str = ""


@dataclass
class Picker(ABC):
    endpoints: Sequence[Endpoint]
    router: str

    @property
    def name(self) -> str:
        return self.router

    @abstractmethod
    def route(self, attempt: Attempt) -> Placement:
        """Pick an endpoint and the model to ask it for, or raise Refusal."""

    def usable_models(self, served: Sequence[str]) -> Sequence[str]:
        """Return those of an endpoint's model names that it may be asked for. Raise InputError if there is none."""
        return served

    def live(self, subset: Collection[str] | None = None) -> list[Endpoint]:
        """Return the endpoints of `subset` that answer. Raise Refusal if there is none."""
        found = [
            each for each in self.endpoints if each.is_live and (subset is None or each.address in subset)
        ]
        if not found:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "no endpoint is live")
        return found
