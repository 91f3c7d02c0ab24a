"""Token ids for a trace's prompts, which share exactly the blocks that the trace says they share."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE

# Ordinary tokens in every common vocabulary: the special ones come first or last.
TOKEN_IDS = (1_000, 30_000)

_TOKEN_BYTES = 6  # five digits and a comma
_BLOCK_BYTES = BLOCK_TOKENS * _TOKEN_BYTES
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # it is odd, so no two numbers have the same product with it


class Prompts:
    """Builds each prompt as JSON when it is sent, since those of a whole trace would not fit in memory.

    Rows go on past the trace's end, as in `Trace.repeated`, and each pass has tokens of its own.
    """

    def __init__(self, trace: Trace, seed: int) -> None:
        self._trace, self._parent = trace, trace.tree.parent.tolist()
        # Blocks are numbered node by node, and after them comes each request's last, partial one.
        self._first_block = np.append(0, np.cumsum(trace.tree.blocks, dtype=np.int64))
        # Each 16 bits of a block's number pick a quarter of its text. Encoding tokens takes 20 times as long.
        texts = np.array([b"%5d," % token for token in range(*TOKEN_IDS)])
        self._quarters = np.random.default_rng(seed).choice(texts, (2**16, BLOCK_TOKENS // 4))
        # By pass and node: those whose tokens can no longer change, and the text of those that came from replies.
        self._fixed: dict[int, set[int]] = {}
        self._replied: dict[int, dict[int, bytes]] = {}

    def build(self, row: int) -> msgspec.Raw:
        number, r = divmod(row, len(self._trace))
        path = self._path(self._trace.tree.leaf[r])
        self._fixed.setdefault(number, set()).update(path)
        blocks = self._trace.tree.blocks[path]
        starts = np.cumsum(blocks) - blocks
        text = self._text(
            number, np.repeat(self._first_block[path] - starts, blocks) + np.arange(blocks.sum())
        )
        parts: list[bytes | memoryview] = [b"["]
        end, replied = 0, self._replied.get(number, {})
        for node, start, count in zip(path, starts.tolist(), blocks.tolist(), strict=True):
            if node in replied:
                parts += text[end : start * _BLOCK_BYTES], replied[node]
                end = (start + count) * _BLOCK_BYTES
        return msgspec.Raw(b"".join([*parts, text[end:], self._tail(row)])[:-1] + b"]")

    def is_reply_reused(self, row: int) -> bool:
        tree, r = self._trace.tree, row % len(self._trace)
        return tree.reply_leaf is not None and bool(tree.reply_leaf[r] != tree.leaf[r])

    def add_reply(self, row: int, token_ids: Sequence[int]) -> None:
        """Put a reply into the prompts that go on from it, unless one of them has been built already."""
        (number, r), tree = divmod(row, len(self._trace)), self._trace.tree
        if tree.reply_leaf is None:
            return
        fixed, replied = self._fixed.setdefault(number, set()), self._replied.setdefault(number, {})
        tokens = [*map(int, bytes(self._tail(row)).split(b",")[:-1]), *token_ids]
        for node in self._path(tree.reply_leaf[r], below=tree.leaf[r]):
            count = int(tree.blocks[node]) * BLOCK_TOKENS
            own, tokens = tokens[:count], tokens[count:]
            if len(own) == count and node not in fixed:
                fixed.add(node)
                replied[node] = msgspec.json.encode(own)[1:-1] + b","

    def _path(self, leaf: int, below: int = NO_NODE) -> list[int]:
        path, node, below = [], int(leaf), int(below)
        while node != below:
            path.append(node)
            node = self._parent[node]
        return path[::-1]

    def _tail(self, row: int) -> memoryview:
        number, r = divmod(row, len(self._trace))
        text = self._text(number, self._first_block[-1:] + r)
        return text[: self._trace.input_tokens[r] % BLOCK_TOKENS * _TOKEN_BYTES]

    def _text(self, number: int, blocks: NDArray[np.int64]) -> memoryview:
        """The tokens of these blocks in one pass, each followed by a comma."""
        unique = blocks + number * (self._first_block[-1] + len(self._trace))
        picks = (unique.astype(np.uint64) * _SCRAMBLE).view(np.uint16)
        return memoryview(self._quarters.take(picks, axis=0).ravel().view(np.uint8))
