"""How many leading ids the prompts of one session have in common."""

from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.traces.readers import values
from cascade.traces.readers.weka.schema import Entry

_INTEGERS = b"-0123456789,"
_SPACES = b" \t\r\n"


class Prompts(NamedTuple):
    """A session's prompts, sorted by their ids, so that what two share is the least of all steps between them."""

    rank: list[int]  # by request: its place in that order
    ids: list[int]  # by request: how many of its full blocks have one
    shared: NDArray[np.int64]  # by rank: the ids in common with the prompt before

    def shared_by(self, first: int, second: int) -> int:
        low, high = sorted((self.rank[first], self.rank[second]))
        return int(self.shared[high] if high == low + 1 else self.shared[low + 1 : high + 1].min())

    def shared_with(self, request: int) -> NDArray[np.int64]:
        """Return, by rank, the ids that each prompt has in common with this request's."""
        rank = self.rank[request]
        before, after = self.shared[rank:0:-1], self.shared[rank + 1 :]
        least = np.minimum.accumulate
        return np.concatenate([least(before)[::-1], [self.ids[request]], least(after)])


def compare_prompts(requests: list[Entry], block_tokens: int) -> Prompts:
    """Raises ValueError if a request's ids are malformed, or do not fit its length."""
    texts, counts = [], []
    for request in requests:
        text, tokens = _text(request), request.input_tokens or 0
        count, full = text.count(b","), tokens // block_tokens
        if count and not full <= count <= -(-tokens // block_tokens):
            raise ValueError(
                f"the request at t={request.t:g} has {count} hash_ids, "
                f"but {tokens} tokens in blocks of {block_tokens} need {full}"
            )
        texts.append(text[: text.rfind(b",", 0, -1) + 1] if count > full else text)
        counts.append(min(count, full))
    order = sorted(range(len(texts)), key=texts.__getitem__)
    shared = [0] + [
        counts[first] if texts[second].startswith(texts[first]) else _common_ids(texts[first], texts[second])
        for first, second in pairwise(order)
    ]
    return Prompts(np.argsort(order).tolist(), counts, np.array(shared))


def _text(request: Entry) -> bytes:
    """Return the ids as decimal integers, each followed by a comma."""
    text = bytes(request.hash_ids)
    rest = text.translate(None, _INTEGERS)
    if rest.translate(None, _SPACES) != b"[]":
        try:
            packed = values.packed_ids(msgspec.json.decode(text) or [])
        except ValueError as error:
            raise ValueError(f"hash_ids of the request at t={request.t:g} {error}") from error
        text = msgspec.json.encode(memoryview(packed).cast("q").tolist())
    elif rest != b"[]":
        text = text.translate(None, _SPACES)
    return text[1:-1] + b"," if len(text) > 2 else b""


def _common_ids(first: bytes, second: bytes) -> int:
    """Neither may open with all of the other."""
    length = min(len(first), len(second))
    differs = np.frombuffer(first, np.uint8, length) != np.frombuffer(second, np.uint8, length)
    return first.count(b",", 0, int(differs.argmax()))
