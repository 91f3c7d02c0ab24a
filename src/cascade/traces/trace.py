"""The one form that every trace takes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cascade.traces.tree import NO_NODE, PrefixTree
from cascade.traces.turns import Turns

Index = TypeVar("Index", np.int32, np.int64)
DEFAULT_CLASS = "default"


@dataclass(frozen=True)
class Trace:
    """Requests in arrival order. Each array has an entry a request."""

    name: str
    arrival_s: NDArray[np.float64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    class_id: NDArray[np.int32]  # an index into `classes`
    conversation: NDArray[np.int64]  # equal for the turns of one conversation
    tree: PrefixTree
    classes: tuple[str, ...]
    synthetic: bool  # whether any request was generated, not recorded
    checksums: dict[str, str]  # SHA-256 by file name, of the files that were read
    notes: tuple[str, ...] = ()  # what was inferred or skipped in reading, to show to the user
    description: str = ""  # of a synthetic trace other than the stand-in
    turns: Turns | None = None  # if its conversations are sessions, whose turns follow replies
    after_reply: bool = False  # whether that is how it is replayed, unless `load.turns` says otherwise
    tenant_id: NDArray[np.int32] | None = None  # an index into `tenants`. With none, the class is the tenant
    tenants: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def label(self) -> str:
        """What the trace is, in words that can end a sentence about a result."""
        if self.synthetic:
            return self.description or "a synthetic stand-in for the Bailian traces"
        return f"the {self.name} trace"

    def provenance(self) -> dict[str, object]:
        return {"synthetic": self.synthetic, "checksums": self.checksums, "notes": self.notes}

    def print_notes(self) -> None:
        for note in self.notes:
            print(note, file=sys.stderr)

    def take(self, requests: NDArray[np.int64]) -> "Trace":
        """These requests, in this order, with the tree and the conversations numbered afresh."""
        return replace(
            self,
            arrival_s=self.arrival_s[requests],
            input_tokens=self.input_tokens[requests],
            output_tokens=self.output_tokens[requests],
            class_id=self.class_id[requests],
            conversation=number_by_first_use(self.conversation[requests]),
            tree=self.tree.take(requests),
            turns=self.turns and self.turns.among(requests, len(self)),
            tenant_id=None if self.tenant_id is None else self.tenant_id[requests],
        )

    def in_arrival_order(self) -> "Trace":
        return self.take(np.argsort(self.arrival_s, kind="stable"))

    def first_part(self, fraction: float) -> "Trace":
        """The requests that arrive in this first fraction of the duration, or of sessions that start at once."""
        if fraction == 1:
            return self
        if self.after_reply:
            sessions, first_rows = np.unique(self.conversation, return_index=True)
            if len(sessions) > 1 and not np.ptp(self.arrival_s[first_rows]):
                return self.take(np.flatnonzero(self.conversation < fraction * len(sessions)))
        since_start_s = self.arrival_s - self.arrival_s[0]
        return self.take(np.flatnonzero(since_start_s <= fraction * since_start_s[-1]))

    def repeated(self, passes: int) -> "Trace":
        """The trace several times over, each time with conversations and prefixes of its own, at the same times."""

        def tiled(values: NDArray[Any]) -> NDArray[Any]:
            return np.tile(values, passes)

        def renumbered(indexes: NDArray[Index], size: int) -> NDArray[Index]:
            return _join([indexes] * passes, [size] * passes)

        tree, turns, nodes = self.tree, self.turns, len(self.tree.parent)
        reply_leaf = None if tree.reply_leaf is None else renumbered(tree.reply_leaf, nodes)
        return replace(
            self,
            arrival_s=tiled(self.arrival_s),
            input_tokens=tiled(self.input_tokens),
            output_tokens=tiled(self.output_tokens),
            class_id=tiled(self.class_id),
            conversation=renumbered(self.conversation, int(self.conversation.max()) + 1),
            tree=PrefixTree(
                renumbered(tree.parent, nodes), tiled(tree.blocks), renumbered(tree.leaf, nodes), reply_leaf
            ),
            turns=turns
            and Turns(
                renumbered(turns.request, len(self)),
                renumbered(turns.earlier, len(self)),
                tiled(turns.think_s),
            ),
            tenant_id=None if self.tenant_id is None else tiled(self.tenant_id),
        )


def merge(name: str, parts: Sequence[Trace]) -> Trace:
    """Interleave traces on one clock. Each keeps its own classes, conversations and prefixes. Tenants go by name."""
    if len(parts) == 1:
        return replace(parts[0], name=name)
    node_counts = [len(part.tree.parent) for part in parts]
    trees = [part.tree for part in parts]
    reply_leaves = [tree.leaf if tree.reply_leaf is None else tree.reply_leaf for tree in trees]
    has_replies = any(tree.reply_leaf is not None for tree in trees)
    tenants, tenant_id = _merged_tenants(parts)
    return Trace(
        name=name,
        arrival_s=np.concatenate([part.arrival_s for part in parts]),
        input_tokens=np.concatenate([part.input_tokens for part in parts]),
        output_tokens=np.concatenate([part.output_tokens for part in parts]),
        class_id=_join([part.class_id for part in parts], [len(part.classes) for part in parts]),
        conversation=_join([part.conversation for part in parts], [len(part) for part in parts]),
        tree=PrefixTree(
            parent=_join([tree.parent for tree in trees], node_counts),
            blocks=np.concatenate([tree.blocks for tree in trees]),
            leaf=_join([tree.leaf for tree in trees], node_counts),
            reply_leaf=_join(reply_leaves, node_counts) if has_replies else None,
        ),
        classes=tuple(class_name for part in parts for class_name in part.classes),
        synthetic=any(part.synthetic for part in parts),
        checksums={file: checksum for part in parts for file, checksum in part.checksums.items()},
        notes=tuple(note for part in parts for note in part.notes),
        turns=_merged_turns(parts),
        after_reply=any(part.after_reply for part in parts),
        tenant_id=tenant_id,
        tenants=tenants,
    ).in_arrival_order()


def _merged_turns(parts: Sequence[Trace]) -> Turns | None:
    first_rows = accumulate(map(len, parts), initial=0)
    shifted = [
        (part.turns.request + first, part.turns.earlier + first, part.turns.think_s)
        for part, first in zip(parts, first_rows, strict=False)
        if part.turns
    ]
    return Turns(*map(np.concatenate, zip(*shifted, strict=True))) if shifted else None


def _merged_tenants(parts: Sequence[Trace]) -> tuple[tuple[str, ...], NDArray[np.int32] | None]:
    if all(part.tenant_id is None for part in parts):
        return (), None
    number: dict[str, int] = {}
    tenant_ids = []
    for part in parts:
        names, index = (
            (part.classes, part.class_id) if part.tenant_id is None else (part.tenants, part.tenant_id)
        )
        tenant_ids.append(np.array([number.setdefault(name, len(number)) for name in names], np.int32)[index])
    return tuple(number), np.concatenate(tenant_ids)


def _join(indexes: Sequence[NDArray[Index]], sizes: Sequence[int]) -> NDArray[Index]:
    """Concatenate indexes into tables of these sizes, as indexes into the concatenated tables."""
    offsets = accumulate(sizes, initial=0)
    return np.concatenate(
        [
            np.where(index == NO_NODE, index, index + offset)
            for index, offset in zip(indexes, offsets, strict=False)
        ]
    )


def number_by_first_use(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Replace the labels with 0, 1, 2 and so on, in the order in which they first appear."""
    _, first_use, label_index = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_use))[label_index]
