"""Whole prompts, where a table counts parts of them in other columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import History
from cascade.traces import names
from cascade.traces.block_ids import ID_BYTES
from cascade.traces.readers.layout import Layout
from cascade.traces.readers.values import ABSENT

Columns = dict[str, NDArray[Any]]  # by role

_CACHE_ROLES = (("cache_read", "cache_write"), ("cached",))  # a gateway may give one count under both
_GLITCHES = 0.1  # the share of rows that may cache more than their input before that shows it to be apart


def complete_prompts(cells: Columns, layout: Layout, given: History | None) -> Iterator[str]:
    """Make `cells` count whole prompts, less any history, and leave it a `cache_hit`. Yields what was done."""
    columns = layout.columns
    if layout.form.input_omits_prefix:
        cells["input_tokens"] = cells["input_tokens"] + cells["prefix_tokens"]
    if "prefix_group" in cells and (grouped := _add_group_prefixes(cells)):
        yield (
            f"{columns['prefix_length']} is added to {columns['input_tokens']} in {grouped} rows, "
            f"and shared within each {columns['prefix_group']}"
        )
    if "reply_ids" in cells and "prefix_ids" in cells:
        _add_reply_ids(cells)
    counts = {
        role: np.maximum(cells.pop(role), 0) for roles in _CACHE_ROLES for role in roles if role in cells
    }
    if counts := {role: tokens for role, tokens in counts.items() if tokens.any()}:
        yield from _add_cached(cells, counts, layout, given)


def _add_group_prefixes(cells: Columns) -> int:
    """As BLIS replays a row: a group's prefix and then the input, or with no group the server's own count."""
    has_group, own = cells["prefix_group"] != ABSENT, cells["input_tokens"]
    served = cells.pop("server_tokens")
    own = np.where(~has_group & (served > 0), served, own)
    cells["prefix_length"] = prefix = cells["prefix_length"] * has_group  # it stays ABSENT, for an error
    cells["input_tokens"] = prefix + np.where(cells["reset"] == ABSENT, own, cells["reset"])
    return int(np.count_nonzero(prefix))


def _add_reply_ids(cells: Columns) -> None:
    """Let the ids cover the reply, in the rows that have one for each token."""
    prompts, replies = cells["prefix_ids"], cells.pop("reply_ids")
    is_whole = np.logical_and.reduce(
        [
            np.fromiter(map(len, ids), np.int64, len(ids)) == ID_BYTES * cells[role]
            for ids, role in ((prompts, "input_tokens"), (replies, "output_tokens"))
        ]
    )
    prompts[is_whole] += replies[is_whole]


def _add_cached(cells: Columns, counts: Columns, layout: Layout, given: History | None) -> Iterator[str]:
    columns, inputs = layout.columns, cells["input_tokens"]
    is_unseen = np.full(len(inputs), True)
    for kind in _CACHE_ROLES:
        roles = [role for role in kind if role in counts]
        cached = is_unseen * sum(counts[role] for role in roles)
        if not cached.any():
            continue
        is_unseen &= cached == 0
        is_shown_apart = (cached > inputs).sum() > _GLITCHES * np.count_nonzero(cached)
        is_apart = given == "added" if given else is_shown_apart or _is_named_apart(roles[0], layout)
        cells["input_tokens"] = cells["input_tokens"] + cached * is_apart
        meaning, other = ("added to", "included") if is_apart else ("taken as part of", "added")
        yield (
            f"the {cached.sum():,} tokens of {' and '.join(columns[role] for role in roles)} are "
            f"{meaning} {columns['input_tokens']} (or set trace.cached_tokens={other})"
        )
    cells["cache_hit"] = np.maximum(counts.get("cache_read", 0), counts.get("cached", np.zeros_like(inputs)))


def _is_named_apart(role: str, layout: Layout) -> bool:
    """Anthropic and Bedrock count apart. Gateways keep those names beside a `prompt_tokens` that includes them."""
    has_their_names = all(
        names.key(layout.columns[each]).endswith("inputtokens") for each in ("input_tokens", role)
    )
    return role != "cached" and has_their_names and not layout.form.whole_prompts
