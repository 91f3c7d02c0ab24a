"""What each turn of a table's sessions holds of the turn before: whole prompts, and their prefix tree."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import History
from cascade.traces import limits
from cascade.traces.branches import continued
from cascade.traces.readers.rows import Table
from cascade.traces.readers.values import ABSENT
from cascade.traces.runs import running_maxima, running_sums
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE
from cascade.traces.turns import Turns

_MEANINGS = {
    "added": ("the new tokens only, and the earlier prompts and replies are added", "included"),
    "included": ("the whole prompt, and no history is added", "added"),
}


def with_history(
    trace: Trace, turns: Turns, table: Table, rows: NDArray[np.int64], history: History | None
) -> Trace:
    """Return the trace of these rows with its turns, whole prompts, and prefixes for the turns that have no ids."""
    columns, has_counts = table.layout.columns, "prefix_tokens" in table.layout.columns
    if has_counts and history:
        raise table.source.error(
            None, f"trace.history does not apply: {columns['prefix_tokens']} gives the history"
        )
    has_ids = table.prefix_ids[rows].astype(bool) | table.has_unread_ids
    prefix, is_reset = np.maximum(table.cells("prefix_length")[rows], 0), table.cells("reset")[rows] != ABSENT
    if not history and is_reset.any():
        history = "added"
    elif not history and (table.layout.form.whole_prompts or "cache_hit" in table.other_cells):
        history = "included"
    later, earlier = turns.request, turns.earlier
    tokens, notes = trace.input_tokens, []
    shorter = int((tokens[later] <= tokens[earlier]).sum())
    if not history and not has_counts and shorter > len(later) / 3:
        history = "added" if not has_ids.any() and _mostly_below_an_earlier_turn(trace) else "included"
        meaning, other = _MEANINGS[history]
        notes.append(
            f"{shorter} of {len(later)} later turns are no longer than the turn before; "
            f"{columns['input_tokens']} is read as {meaning} (or set trace.history={other})"
        )
    if history == "added":
        tokens = _with_earlier_turns(trace, prefix, is_reset)
        if has_ids[later].any():
            notes.append("the ids of later turns are not read, since they name only new tokens")
        goes_on = ~is_reset[later]
    else:  # a turn that is too short to hold the one before keeps its group's prefix
        goes_on = ~has_ids[later] & ((prefix[later] == 0) | (tokens[later] >= tokens[earlier]))
    later, earlier = later[goes_on], earlier[goes_on]
    if len(wrong := np.flatnonzero((tokens == 0) | (tokens > limits.MAX_TOKENS))):
        raise table.source.error(
            table.line[rows[wrong[0]]],
            f"{columns['input_tokens']} gives a prompt of {tokens[wrong[0]]:,} tokens with its history, "
            f"but a prompt has from 1 to {limits.MAX_TOKENS:,}",
        )

    prompt, reply = tokens[earlier], trace.output_tokens[earlier]
    if has_counts:
        counts = table.cells("prefix_tokens")[rows]
        held = np.minimum(counts[later], np.minimum(tokens[later], prompt + reply))
        notes.append(f"prefix ids are minted from {columns['prefix_tokens']}, and sessions share nothing")
        if foreign := counts.sum() - held.sum():
            notes.append(f"{foreign:,} tokens of prefixes are not in the turn before, and count as new")
    else:
        held = np.select([tokens[later] >= prompt + reply, tokens[later] >= prompt], [prompt + reply, prompt])
        if len(later):
            notes.append(
                f"prefix ids are minted for {len(later)} later turns: each is assumed to open with "
                "the prompt before it, and then its reply, where it is long enough"
            )
    tree = trace.tree
    if len(later):
        base, shared = np.full(len(trace), NO_NODE), np.zeros(len(trace), np.int64)
        # A reply's last token is never computed.
        base[later], shared[later] = earlier, np.minimum(held, prompt + reply - 1) // BLOCK_TOKENS
        tree = continued(tree, base, shared, tokens // BLOCK_TOKENS)
    return replace(trace, input_tokens=tokens, tree=tree, turns=turns, notes=(*trace.notes, *notes))


def _by_session(trace: Trace) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    order = np.argsort(trace.conversation, kind="stable")
    return order, np.diff(trace.conversation[order], prepend=-1) != 0


def _mostly_below_an_earlier_turn(trace: Trace) -> bool:
    """A short session of whole prompts with one compaction is not."""
    order, is_first = _by_session(trace)
    longest = running_maxima(trace.input_tokens[order], is_first)
    return bool((np.diff(longest) == 0)[~is_first[1:]].mean() > 0.5)


def _with_earlier_turns(
    trace: Trace, prefix: NDArray[np.int64], is_reset: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Each turn's length counts its group's prefix, which the history has once."""
    order, is_first = _by_session(trace)
    tokens = np.empty_like(trace.input_tokens)
    new = trace.input_tokens - prefix + trace.output_tokens
    tokens[order] = running_sums(new[order], is_first | is_reset[order])
    return tokens + prefix - trace.output_tokens
