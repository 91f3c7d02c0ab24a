"""What was inferred, skipped or found odd in reading a file, for the user to check."""

import re
from collections.abc import Iterator

import numpy as np

from cascade.traces import names
from cascade.traces.readers.formats import GENERIC, LINK_NAMES
from cascade.traces.readers.layout import SHOWN_COLUMNS, columns_for
from cascade.traces.readers.rows import Table
from cascade.traces.readers.values import ABSENT
from cascade.traces.stats import rate_rps
from cascade.traces.trace import Trace

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_COUNT = re.compile(r"tokens\b|\b(toks|lens?|lengths?|isl|osl|token count|num token)\b")
_NO_COUNT = re.compile(r"\b([mun]?s|secs?|ts|time|latency|per|rate|ratio|throughput|ids?|unit)\b")


def notes(table: Table, trace: Trace, block_tokens: int | None) -> Iterator[str]:
    form, columns = table.layout.form, table.layout.columns
    rate = rate_rps(trace)
    yield ", ".join(
        [
            f"{form.name} format",
            f"times {table.clock.description}" if table.clock else "no times",
            _prefixes(table, trace, block_tokens),
            f"{rate:.4g} requests a second" if rate else "all requests at once",
        ]
    )
    if form is GENERIC:
        yield "read " + ", ".join(f"{columns[role]} as {role}" for role in form.required if role in columns)
    if trace.turns:
        delays = f", with {columns['delay']} {table.delay_clock.description}" if table.delay_clock else ""
        yield f"{trace.conversation.max() + 1} sessions from {columns['session']}{delays}"
        if delays and not trace.after_reply:
            yield "turns keep their times; delays count only with load.turns=after_reply, a rate or a concurrency"
        if links := [column for column in table.source.columns if column in LINK_NAMES]:
            yield f"{' and '.join(links)} cannot be read: each turn follows the one before it in its session"
    elif table.layout.reads_sessions and (unread := columns_for(table.source.columns, "delay")):
        yield f"{unread[0]} is not read, since no row names a session; see trace.columns.session"
    if not table.clock and table.delay_clock:
        yield "no times were found, so each session starts at its first delay, or at 0, unless the load says otherwise"
    elif not table.clock:
        yield "no time column was found, so requests are sent in the order of the rows, when the load says"
    elif table.clock.doubt:
        yield table.clock.doubt
    elif rate and not trace.after_reply and table.clock.is_doubtful(rate):
        yield "that rate is unusual; if the times are in another unit, set trace.time_unit"
    if table.class_index.any():
        sizes = zip(trace.classes, np.bincount(trace.class_id), strict=True)
        yield f"classes from {columns['class']}: " + ", ".join(f"{name} ({size})" for name, size in sizes)
    if trace.tenants:
        yield f"{len(trace.tenants)} tenants from {columns['tenant']}"
    if trace.synthetic:
        yield "its rows are marked as synthetic"
    yield from table.notes
    if (hits := table.cells("cache_hit")).max() > 0 and not (block_tokens or trace.turns):
        share = hits[table.output_tokens > 0].sum() / trace.input_tokens.sum()
        yield f"its server had {share:.0%} of the prompt tokens cached; with no ids or sessions, none is simulated so"
    if counts := _unread_counts(table):
        more = f" and {len(counts) - SHOWN_COLUMNS} more" if len(counts) > SHOWN_COLUMNS else ""
        yield f"these look like counts of tokens, and are not read: {', '.join(counts[:SHOWN_COLUMNS])}{more}"

    kept = table.output_tokens > 0
    if skipped := len(kept) - len(trace):
        yield f"skipped {skipped} of {len(kept)} rows, which have no output tokens"
    if block_tokens:
        without_ids = ~table.prefix_ids.astype(bool)
        if bare := (kept & without_ids & (table.input_tokens >= block_tokens)).sum():
            beyond = " beyond their session" if trace.turns else ""
            yield f"{bare} of {len(trace)} prompts have no prefix ids, and share nothing{beyond}"
        if (table.cells("id_scope") == 1).any():
            yield f"ids are local to a session, as {columns['id_scope']} says"
    if (np.diff(table.time_ns[kept & (table.time_ns != ABSENT)]) < 0).any():
        yield "rows were out of time order, and have been sorted"
    if trace.turns:
        return
    # Some tools write only each turn's new text, and add the history themselves.
    order = np.argsort(trace.conversation, kind="stable")
    growth = np.diff(trace.input_tokens[order])[np.diff(trace.conversation[order]) == 0]
    if (shorter := (growth <= 0).sum()) > len(growth) / 3:
        yield (
            f"{shorter} of {len(growth)} later turns are no longer than the turn before; "
            f"{columns['input_tokens']} is read as the whole prompt, and no history is added"
        )


def _prefixes(table: Table, trace: Trace, block_tokens: int | None) -> str:
    if block_tokens:
        return f"{block_tokens} tokens to a prefix id"
    if table.cells("prefix_length").max() > 0:
        return "prefixes by group"
    return f"no prefix ids ({'sessions' if trace.turns else 'prompts'} share nothing)"


def _unread_counts(table: Table) -> list[str]:
    known = set(map(names.key, (*table.layout.columns.values(), *table.layout.form.implied)))
    words = {name: " ".join(_WORD.findall(name[:200])).lower() for name in table.source.columns}
    return [
        name[:100]
        for name, text in words.items()
        if _COUNT.search(text) and not _NO_COUNT.search(text) and names.key(name) not in known
    ]
