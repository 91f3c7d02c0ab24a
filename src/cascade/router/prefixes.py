"""The picker's guess at what an endpoint has cached: the blocks of the prompts that it was last sent."""

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Container, Sequence

from cascade.policy.routing import LLM_D_BLOCK_TOKENS
from cascade.router.prompt import TOKEN_BYTES

BLOCK_TOKENS = LLM_D_BLOCK_TOKENS
_BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES


def block_hashes(encoded: bytes, model: str, cache_salt: str) -> list[int]:
    """Hash each whole block of a prompt together with all that is before it, as vLLM does."""
    last, hashes = hash((model, cache_salt)), []
    for end in range(_BLOCK_BYTES, len(encoded) + 1, _BLOCK_BYTES):
        last = hash((last, encoded[end - _BLOCK_BYTES : end]))
        hashes.append(last)
    return hashes


class PrefixIndex:
    """An LRU set of block hashes. A block is always more recent than those after it, so a match has no gaps."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks)

    def matched_tokens(self, hashes: Sequence[int]) -> int:
        return _matched_tokens(hashes, self._blocks)

    def add(self, hashes: Sequence[int], capacity_tokens: int) -> None:
        """Make a prompt the most recent, and evict what then exceeds the capacity."""
        blocks, capacity = self._blocks, capacity_tokens // BLOCK_TOKENS
        for each in reversed(hashes[:capacity]):
            blocks[each] = None
            blocks.move_to_end(each)
        for _ in range(len(blocks) - capacity):
            blocks.popitem(last=False)


class ActiveBlocks:
    """The blocks of the prompts in flight, with how many of them use each."""

    def __init__(self) -> None:
        self._users: Counter[int] = Counter()
        self.repeated_tokens = 0  # what a plain sum over the prompts counts more than once

    def matched_tokens(self, hashes: Sequence[int]) -> int:
        return _matched_tokens(hashes, self._users)

    def add(self, hashes: Sequence[int]) -> None:
        self.repeated_tokens += self.matched_tokens(hashes)
        self._users.update(hashes)

    def remove(self, hashes: Sequence[int]) -> None:
        for each in hashes:
            if users := self._users.pop(each) - 1:
                self._users[each] = users
        self.repeated_tokens -= self.matched_tokens(hashes)


def _matched_tokens(hashes: Sequence[int], blocks: Container[int]) -> int:
    return BLOCK_TOKENS * bisect_left(hashes, True, key=lambda each: each not in blocks)
