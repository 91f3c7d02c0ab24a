"""The workload: find one key's value in a JSON object of random UUIDs."""

import hashlib
import itertools
import json
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from cascade.config.schema import Count, Section, Seed
from cascade.errors import InputError
from cascade.router.features import Language

Split = Literal["fit", "evaluation"]

# Each question ends by opening the answer's quotes, so a right answer takes at most a token a character.
_WORDING: dict[Language, tuple[str, str]] = {
    "en": ("Look up one key in this JSON object.", 'What is the value of the key "{key}"? Its value is "'),
    "ja": ("次のJSONからキーを探してください。", 'キー "{key}" の値は何ですか。その値は "'),
    "zh": ("请在下面的JSON中查找一个键。", '键 "{key}" 的值是多少。它的值是 "'),
}
_MIN_PAIRS = 2
_MIN_PAIR_TOKENS = 10  # two UUIDs have ten groups of digits


class Workload(Section, frozen=True):
    tokenizer: str
    languages: Annotated[list[Language], Meta(min_length=1)]
    lengths_tokens: Annotated[list[Count], Meta(min_length=1)]
    queries: Count
    timed_queries: Count
    max_output_tokens: Annotated[int, Meta(ge=36, le=10**6)]
    seed: Seed


class Query(msgspec.Struct, frozen=True):
    """One lookup. Its text follows from these fields alone, so it can be made again without a tokenizer.

    As in the paper, a short object is the start of the long one with the same number, and only the question
    differs. A timed query has an object of its own, so that no part of it is ever cached.
    """

    seed: Seed
    split: Split
    language: Language
    length_tokens: Count
    number: int
    timed: bool
    pairs: Count

    def prompt(self) -> str:
        instruction, question = _WORDING[self.language]
        pairs = {self._uuid("key", pair): self._uuid("value", pair) for pair in range(self.pairs)}
        # The tag keeps different objects from sharing even the instruction's blocks.
        tag, key = self._random("tag") % 10**6, self._uuid("key", self._asked())
        return f"#{tag} {instruction}\n{json.dumps(pairs)}\n{question.format(key=key)}"

    def request(self, max_output_tokens: int) -> dict[str, object]:
        """Return the fields of the completion request that asks it."""
        return {"prompt": self.prompt(), "max_tokens": max_output_tokens, "stop": ['"']}

    def is_correct(self, answer: str) -> bool:
        return self._uuid("value", self._asked()) in answer

    def _asked(self) -> int:
        return self._random(f"asked{self.length_tokens}") * self.pairs >> 128

    def _uuid(self, role: str, pair: int) -> str:
        return str(uuid.UUID(int=self._random(f"{role}{pair}"), version=4))

    def _random(self, purpose: str) -> int:
        """Return 128 random bits. A hash, unlike a library's generator, gives the same ones in every version."""
        own = f"timed{self.length_tokens}" if self.timed else "any"
        name = f"{self.seed}/{self.split}/{self.language}/{own}/{self.number}/{purpose}"
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:16])


def make_queries(workload: Workload, count_tokens: Callable[[str], int]) -> Iterator[Query]:
    """Yield one query of every split, language and length in turn, so that a machine's drift falls on all alike."""
    languages, lengths = dict.fromkeys(workload.languages), dict.fromkeys(workload.lengths_tokens)
    for number in range(workload.queries):
        for split, language, length in itertools.product(get_args(Split), languages, lengths):
            timed = split == "fit" and number < workload.timed_queries
            yield _filled(
                Query(workload.seed, split, language, length, number, timed, _MIN_PAIRS), count_tokens
            )


def token_counter(tokenizer: str) -> Callable[[str], int]:
    """Return a function that counts a text's tokens. `tokenizer` is a tokenizer.json or a name on Hugging Face."""
    from tokenizers import Tokenizer

    file = Path(tokenizer).expanduser()
    try:
        loaded = Tokenizer.from_file(file) if file.is_file() else Tokenizer.from_pretrained(tokenizer)
        loaded.truncation = loaded.padding = None
        compiled = loaded.compile()
    except Exception as error:  # the hub's client has many kinds of its own
        raise InputError(f"cannot load the tokenizer {tokenizer}: {error}") from error
    return lambda text: len(compiled.encode(text))


def _filled(query: Query, count_tokens: Callable[[str], int]) -> Query:
    """Return the query with as many key-value pairs as fit its length."""

    def tokens(pairs: int) -> int:
        return count_tokens(msgspec.structs.replace(query, pairs=pairs).prompt())

    counts = range(_MIN_PAIRS, query.length_tokens // _MIN_PAIR_TOKENS)
    fitting = bisect_right(counts, query.length_tokens, key=tokens)
    if not fitting:
        raise InputError(
            f"{query.length_tokens} tokens are too few for a lookup: {_MIN_PAIRS} pairs take {tokens(_MIN_PAIRS)}"
        )
    return msgspec.structs.replace(query, pairs=counts[fitting - 1])
