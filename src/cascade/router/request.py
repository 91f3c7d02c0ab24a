"""A client's request: its session, the models that it has tried, and its body for the picked one."""

import json
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from cascade.router.prompt import APIS

MODEL_HEADER = "x-cascade-model"  # in a reply: the model that gave it
TRIED_HEADER = "x-cascade-tried"  # in a retry: those of the earlier attempts, joined by commas
SESSION_HEADER = "x-session-token"  # llm-d's, in both
# In the vLLM router's order. It also takes x-request-id, which Envoy makes anew for each request.
SESSION_ID_HEADERS = ("x-session-id", "x-user-id", "x-tenant-id", "x-correlation-id", "x-trace-id")
_SESSION_ID_FIELDS = ("user", "session_id", "user_id")


class Refusal(Exception):
    """The request goes nowhere, and the client is told why."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Body:
    """A request's JSON body, of which every field but `model` is passed on unchanged. A bad one raises Refusal."""

    def __init__(self, api: str, content: bytes) -> None:
        try:
            self._fields, self._values = _decode(content)
            self.prompt = msgspec.convert(self._values, APIS[api]).read()
        except (ValueError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"bad request body: {error}") from error
        self.model = _name(self._values.get("model"))
        self.cache_salt = _name(self._values.get("cache_salt"))
        xargs = self._values.get("vllm_xargs")
        xargs = xargs if isinstance(xargs, dict) else {}  # with the keys that the vLLM plug-in reads
        self.class_name, self.tenant = _name(xargs.get("slo_class")), _name(xargs.get("tenant"))

    def session_id(self, headers: Mapping[str, str]) -> str:
        """Return the first name that the request gives its session, or "" if it gives none."""
        params = self._values.get("session_params")
        names = [
            *map(headers.get, SESSION_ID_HEADERS),
            params.get("session_id") if isinstance(params, dict) else None,
            *map(self._values.get, _SESSION_ID_FIELDS),
        ]
        return next(filter(None, map(_name, names)), "")

    def for_model(self, model: str) -> bytes:
        return msgspec.json.encode({**self._fields, "model": model})


def _decode(content: bytes) -> tuple[dict[str, msgspec.Raw], dict[str, Any]]:
    """Return a JSON object's fields, both encoded and decoded."""
    try:
        return msgspec.json.decode(content, type=dict[str, msgspec.Raw]), msgspec.json.decode(content)
    except msgspec.DecodeError:
        # vLLM reads with Python's parser, which also takes -Infinity, half a surrogate pair and a byte order mark.
        values = msgspec.convert(json.loads(content), dict[str, Any])
        return {name: msgspec.Raw(json.dumps(value)) for name, value in values.items()}, values


def _name(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""


def model_header(model: str) -> str:
    """Percent-encode a model's name, so that any name fits in a header and in a list with commas."""
    return quote(model, safe="/:@+")


@lru_cache(maxsize=256)  # a few models make few lists
def tried_models(tried_header: str) -> tuple[str, ...]:
    """Decode the names in a retry's header. A garbled entry matches no model, so it penalises none."""
    return tuple(unquote(name.strip()) for name in tried_header.split(","))
