"""From sessions in Weka's format to a trace."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.branches import branching_tree
from cascade.traces.readers.weka.files import sessions
from cascade.traces.readers.weka.ids import Prompts, compare_prompts
from cascade.traces.readers.weka.links import Links, Markers, find_markers
from cascade.traces.readers.weka.schema import NO_IDS, Entry, Session, walk
from cascade.traces.trace import DEFAULT_CLASS, Trace
from cascade.traces.tree import BLOCK_TOKENS
from cascade.traces.turns import Turns

_USUAL_BLOCK_TOKENS = 64
_TABLE_KEYS = ("history", "cached_tokens", "time_unit", "time_format", "decimal_mark")
_NOTES = {
    "chains": "{} times, a request does not go on from an earlier one of its agent, and is read as a fork",
    "orphans": "{} sub-agents have no turn before them, and start at their own times",
    "untimed": "{} requests have no think_time, nor an api_time before them, and wait the difference of t",
    "negative": "{} negative think_time or api_time values are read as 0",
    "early": "{} turns were sent before a request that they follow, and are now due with it",
    "unsorted": "{} lists of requests were out of time order, and have been sorted",
    "silent": "{} requests have no output tokens, and are kept",
    "empty": "skipped {} requests that have no input tokens",
    "bare": "{} prompts have no prefix ids, and share nothing",
    "idle": "skipped {} sessions that have no requests",
    "repeats": "{} sessions repeat the id of another, and are read as separate ones",
}


class _Checked(NamedTuple):
    """A session without its ids, which take most of a file."""

    entries: list[Entry]
    prompts: Prompts
    block_tokens: int


def read_weka(name: str, path: Path, config: TraceConfig) -> Trace:
    _check_keys(path, config)
    counts, labels = Counter[str](), Counter[object]()
    checked, rows, synthetic = [], 0, False
    for place, session in sessions(path):
        try:
            each = _checked(session, config.block_tokens, counts)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: {error}") from error
        limits.check_size(path, rows=(rows := rows + len(each.prompts.ids)))
        checked += [each] if each.prompts.ids else []
        counts["idle"] += not each.prompts.ids
        labels[session.id] += session.id is not None
        counts["repeats"] += labels[session.id] > 1
        synthetic |= session.models == ["synthetic"]
    if not checked:
        raise InputError(f"{path}: no session has any request")
    markers = find_markers([each.entries for each in checked])
    linked = [Links(each.entries, each.prompts, markers, counts) for each in checked]
    notes = tuple(f"{path.name}: {note}" for note in _notes(checked, markers, counts, synthetic))
    return _trace(name, checked, linked, synthetic, notes)


def _check_keys(path: Path, config: TraceConfig) -> None:
    if not config.sessions:
        raise InputError(f"{path}: sessions in Weka's format cannot be read with trace.sessions=false")
    keys = {key: getattr(config, key) for key in _TABLE_KEYS}
    keys |= {f"columns.{role}": column for role, column in msgspec.to_builtins(config.columns).items()}
    if key := next((key for key, value in keys.items() if value), None):
        raise InputError(f"{path}: trace.{key} does not apply to Weka's format, whose fields are fixed")


def _checked(session: Session, given_block_tokens: int | None, counts: Counter[str]) -> _Checked:
    if session.hash_id_scope not in (None, "local"):
        raise ValueError(f"hash_id_scope is {session.hash_id_scope[:40]!r}, but only local ids are read")
    block_tokens = session.block_size or given_block_tokens or _USUAL_BLOCK_TOKENS
    if given_block_tokens not in (None, block_tokens):
        raise ValueError(f"block_size is {block_tokens}, but trace.block_tokens is {given_block_tokens}")
    for entries in [
        session.requests,
        *(entry.requests for entry in walk(session.requests) if entry.requests),
    ]:
        entries[:] = _tidied(entries, counts)
    requests = [entry for entry in walk(session.requests) if not entry.is_marker]
    if len(requests) > limits.MAX_SESSION_REQUESTS:
        raise ValueError(f"over the limit of {limits.MAX_SESSION_REQUESTS:,} requests a session")
    prompts = compare_prompts(requests, block_tokens)
    for entry in walk(session.requests):
        entry.hash_ids = NO_IDS
    for request, ids in zip(requests, prompts.ids, strict=True):
        counts["bare"] += not ids and (request.input_tokens or 0) >= block_tokens
    return _Checked(session.requests, prompts, block_tokens)


def _tidied(entries: list[Entry], counts: Counter[str]) -> list[Entry]:
    """Return the entries that can be replayed, with the requests in time order and each marker in its place."""
    for entry in entries:
        if entry.is_marker:
            continue
        if entry.input_tokens is None or entry.output_tokens is None or entry.requests:
            raise ValueError(f"the entry at t={entry.t:g} needs `in` and `out`, or else the type `subagent`")
        for name in ("think_time", "api_time"):
            if (getattr(entry, name) or 0) < 0:
                setattr(entry, name, 0.0)
                counts["negative"] += 1
    kept = [entry for entry in entries if entry.is_marker or entry.input_tokens]
    counts["empty"] += len(entries) - len(kept)
    times_s = [entry.t for entry in kept if not entry.is_marker]
    counts["silent"] += sum(entry.output_tokens == 0 for entry in kept)
    counts["unsorted"] += times_s != sorted(times_s)
    requests = iter(sorted((entry for entry in kept if not entry.is_marker), key=lambda entry: entry.t))
    return [entry if entry.is_marker else next(requests) for entry in kept]


def _trace(
    name: str, checked: list[_Checked], linked: list[Links], synthetic: bool, notes: tuple[str, ...]
) -> Trace:
    sizes = [len(each.requests) for each in linked]
    session = np.repeat(np.arange(len(sizes)), sizes)
    firsts = np.cumsum([0, *sizes[:-1]])
    requests = [request for each in linked for request in each.requests]
    input_tokens = np.array([request.input_tokens for request in requests], np.int64)
    time_s = np.array([time_s for each in linked for time_s in each.time_s])
    links = np.array([link for each in linked for link in each.links]).reshape(-1, 3)
    later, earlier = links[:, :2].T.astype(np.int64) + np.repeat(firsts, [len(each.links) for each in linked])

    # In the order of their ids, each prompt branches off the one before.
    rank = np.array([rank for each in checked for rank in each.prompts.rank]) + firsts[session]
    shared = np.concatenate([each.prompts.shared * each.block_tokens for each in checked]) // BLOCK_TOKENS
    before = np.argsort(rank)[rank - 1]
    return Trace(
        name=name,
        arrival_s=np.round(time_s - np.minimum.reduceat(time_s, firsts)[session], 9),
        input_tokens=input_tokens,
        output_tokens=np.array([request.output_tokens for request in requests], np.int64),
        class_id=np.zeros(len(requests), np.int32),
        conversation=session,
        tree=branching_tree(before, shared[rank], input_tokens // BLOCK_TOKENS),
        classes=(DEFAULT_CLASS,),
        synthetic=synthetic,
        checksums={},
        notes=notes,
        description="synthetic agent sessions" if synthetic else "",
        turns=Turns(later, earlier, np.round(links[:, 2], 9)),
        after_reply=True,
    ).in_arrival_order()


def _notes(checked: list[_Checked], markers: Markers, counts: Counter[str], synthetic: bool) -> Iterator[str]:
    sizes = " or ".join(map(str, sorted({each.block_tokens for each in checked})))
    yield (
        f"Weka format, {len(checked)} sessions that all start at 0, "
        f"{sizes} tokens to a prefix id (sessions share nothing)"
    )
    if counts["subagents"]:
        origin = "their own start" if markers.are_origins else "the session's start"
        meaning = ", which is duration_ms before their marker" if markers.are_ends else ""
        yield f"{counts['subagents']} sub-agents, whose times count from {origin}{meaning}"
    if synthetic:
        yield "its sessions are marked as synthetic"
    yield from (note.format(counts[key]) for key, note in _NOTES.items() if counts[key])
