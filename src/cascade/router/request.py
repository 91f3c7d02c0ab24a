"""A client's request: its prompt, the models that it has tried, and its body for the picked one."""

from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec

MODEL_HEADER = "x-cascade-model"  # in a reply: the model that gave it
TRIED_HEADER = "x-cascade-tried"  # in a retry: those of the earlier attempts, joined by commas
SESSION_HEADER = "x-session-token"  # llm-d's, in both


class Refusal(Exception):
    """The request goes nowhere, and the client is told why."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Prompt(NamedTuple):
    text: str  # the user's, which shows the language
    chars: int  # of all of it
    tokens: int = 0  # counted in place of characters, when it came as token ids


class _Part(msgspec.Struct):
    text: str = ""  # an image has none


class _Message(msgspec.Struct):
    role: str = ""
    content: str | list[_Part] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content)
        return self.content or ""


class _Chat(msgspec.Struct):
    messages: list[_Message]

    def read(self) -> Prompt:
        if not self.messages:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the list of messages is empty")
        said = [message for message in self.messages if message.role == "user"] or self.messages
        return Prompt(said[-1].text(), sum(len(message.text()) for message in self.messages))


class _Completion(msgspec.Struct):
    prompt: str | list[str | int | list[int]]

    def read(self) -> Prompt:
        if not self.prompt:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the prompt is empty")
        parts = self.prompt if isinstance(self.prompt, list) else [self.prompt]
        texts = [part for part in parts if isinstance(part, str)]
        tokens = sum(1 if isinstance(part, int) else len(part) for part in parts if not isinstance(part, str))
        return Prompt(texts[-1] if texts else "", sum(map(len, texts)), tokens)


APIS: dict[str, type[_Completion | _Chat]] = {"/v1/completions": _Completion, "/v1/chat/completions": _Chat}


class Body:
    """A request's JSON body, of which every field but `model` is passed on byte for byte. A bad one raises Refusal."""

    def __init__(self, api: str, content: bytes) -> None:
        try:
            self._fields = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
            self.prompt = msgspec.json.decode(content, type=APIS[api]).read()
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"bad request body: {error}") from error

    def for_model(self, model: str) -> bytes:
        return msgspec.json.encode({**self._fields, "model": model})


def model_header(model: str) -> str:
    """Percent-encode a model's name, so that any name fits in a header and in a list with commas."""
    return quote(model, safe="/:@+")


@lru_cache(maxsize=256)  # a few models make few lists
def tried_models(tried_header: str) -> tuple[str, ...]:
    """Decode the names in a retry's header. A garbled entry matches no model, so it penalises none."""
    return tuple(unquote(name.strip()) for name in tried_header.split(","))
