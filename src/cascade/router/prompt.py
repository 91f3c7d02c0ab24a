"""A request's prompt, in any form that vLLM takes. Only a missing one is refused: the server judges the rest."""

from array import array
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

# A token id is packed into as many bytes, and text is taken to have as many a token, as in llm-d.
TOKEN_BYTES = 4


class Prompt(NamedTuple):
    text: str  # the user's, which shows the language
    chars: int  # of all of it
    tokens: int = 0  # counted in place of characters, when it came as token ids
    encoded: bytes = b""  # all that the server prefills, in order. Equal prefixes give equal bytes


class Chat(msgspec.Struct):
    messages: list[dict[str, Any]]
    tools: Any = None
    documents: Any = None

    def read(self) -> Prompt:
        if not self.messages:
            raise ValueError("the list of messages is empty")
        said = [message for message in self.messages if message.get("role") == "user"] or self.messages
        # Chat templates put the tools and the documents first.
        pieces = [repr(each) for each in (self.tools, self.documents) if each]
        for message in self.messages:
            pieces.append(f"<{message.get('role')}>")
            pieces += [_text(part) or _fingerprint(part) for part in _parts(message)]
            if calls := message.get("tool_calls"):
                pieces.append(repr(calls))
        chars = sum(len(_text(part)) for message in self.messages for part in _parts(message))
        return Prompt("".join(map(_text, _parts(said[-1]))), chars, 0, _utf8("".join(pieces)))


class Completion(msgspec.Struct):
    prompt: str | list[Any] | None = None
    prompt_embeds: Any = None

    def read(self) -> Prompt:
        if not self.prompt and not self.prompt_embeds:
            raise ValueError("the prompt is missing or empty")
        prompt = self.prompt or ""
        batch = prompt if isinstance(prompt, list) and isinstance(prompt[0], str | list) else [prompt]
        texts = [each for each in batch if isinstance(each, str)]
        tokens = sum(len(each) for each in batch if isinstance(each, list))
        pieces = [_fingerprint(self.prompt_embeds), *batch] if self.prompt_embeds else batch
        return Prompt(
            texts[-1] if texts else "", sum(map(len, texts)), tokens, b"".join(map(_encode, pieces))
        )


APIS: dict[str, type[Completion | Chat]] = {"/v1/completions": Completion, "/v1/chat/completions": Chat}


def _parts(message: dict[str, Any]) -> list[Any]:
    content = message.get("content") or []
    return content if isinstance(content, list) else [content]


def _text(part: object) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def _fingerprint(media: object) -> str:
    """Stand in for an image, a sound or embeddings, whose length in JSON says little of their tokens."""
    return f"<{hash(repr(media)):x}>"


def _encode(prompt: Any) -> bytes:
    if isinstance(prompt, list):
        with suppress(TypeError, OverflowError):
            return array("I", prompt).tobytes()
    return _utf8(str(prompt))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
