"""Which of a file's columns has which role: as the user says, else as its format does, else by its name."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from cascade.config.schema import TraceColumns, TraceConfig
from cascade.traces import names
from cascade.traces.readers.clock import split_unit
from cascade.traces.readers.formats import (
    CACHE_NAMES,
    FORMATS,
    GENERIC,
    SESSION_FORMATS,
    SESSION_NAMES,
    TOOL_FORMATS,
    USUAL_NAMES,
    Format,
)
from cascade.traces.readers.source import Source

SHOWN_COLUMNS = 20


@dataclass(frozen=True)
class Layout:
    form: Format
    columns: dict[str, str]  # by role
    reads_sessions: bool  # as turns that follow replies, if the rows name any


def is_header(columns: Sequence[str], given: TraceColumns) -> bool:
    """One required column may lack, to be reported by name."""
    named = _by_role(given)
    found = (_named(columns, named.get(role, "")) or columns_for(columns, role) for role in GENERIC.required)
    return sum(map(bool, found)) >= 2 or any(_fits(form, columns, named) for form in TOOL_FORMATS)


def find_layout(source: Source, config: TraceConfig, needs_times: bool) -> Layout:
    """Find each role's column. Raises ValueError if a required one is absent, or if two could serve."""
    columns, named = source.columns, _by_role(config.columns)
    forms = (source.form, *(SESSION_FORMATS if config.sessions else ()), *FORMATS, *TOOL_FORMATS)
    form = next((form for form in forms if form and _fits(form, columns, named)), GENERIC)
    # Bailian's rows name their parents, and the paper replays them as unrelated requests.
    reads_sessions = config.sessions and "parent" not in form.columns
    usual_names = USUAL_NAMES | (SESSION_NAMES if config.sessions else {})
    has_sessions, has_delays = (
        reads_sessions
        and bool(named.get(role, columns_for(columns, role) or _named(columns, form.columns.get(role, ""))))
        for role in ("session", "delay")
    )
    if not has_sessions and (named.get("delay") or config.history):
        key = "history" if config.history else "columns.delay"
        raise ValueError(
            f"trace.{key} needs turns; name their session's column with trace.columns.session=NAME"
        )
    if not reads_sessions or (has_delays and not has_sessions):
        usual_names.pop("delay", None)
    chosen = {}
    for role in usual_names | form.columns:
        usual = columns_for(columns, role) if role in usual_names else []
        if role in named:
            chosen[role] = named[role] and _the_one(role, _named(columns, named[role]), columns, named[role])
        elif role in (*form.required, *form.told_by) and role in form.columns:
            chosen[role] = _named(columns, form.columns[role])[0]
        elif role == "time" and not usual and (not needs_times or (has_sessions and has_delays)):
            continue
        elif role in form.columns and not usual and role != "time":
            chosen[role] = form.columns[role]
        elif usual or role in GENERIC.required:
            chosen[role] = _the_one(role, usual, columns)
        else:  # a later row of a JSONL file may yet have it
            chosen[role] = usual_names[role].split()[0]
    if "prefix_tokens" not in chosen:
        chosen |= _cache_columns(source, chosen)
    if config.cached_tokens and not any(_named(columns, chosen.get(role, "")) for role in CACHE_NAMES):
        raise ValueError(
            "trace.cached_tokens needs a count of cached tokens, such as cached_tokens, beside the input"
        )
    return Layout(form, {role: column for role, column in chosen.items() if column}, reads_sessions)


def _cache_columns(source: Source, chosen: dict[str, str]) -> dict[str, str]:
    parent, dot, own = chosen["input_tokens"].rpartition(".")
    found = {}
    for role, usual in CACHE_NAMES.items():
        places = [start + name for start in (parent + dot, "") for name in usual.split()]
        columns = [
            each for name in places for each in _named(source.columns, name) if each not in chosen.values()
        ]
        # A log may leave these counts out until its cache is first used.
        if columns or (source.is_json and own == "input_tokens" and role != "cached"):
            found[role] = (columns or places)[0]
    return found


def _by_role(given: TraceColumns) -> dict[str, str]:
    return {role: column for role, column in msgspec.to_builtins(given).items() if column is not None}


def _fits(form: Format, columns: Sequence[str], named: dict[str, str]) -> bool:
    """A format's unit of time says nothing of another column, so choosing one leaves the format."""
    needed = (*(form.columns[role] for role in (*form.required, *form.told_by)), *form.marks)
    own = form.columns.get("time", "")
    needs_own_time = (form.time_unit or "end" in form.columns) and not form.times_are_starts
    has_columns = all(_named(columns, name) for name in needed)
    return has_columns and (not needs_own_time or bool(_named([own], named.get("time", own))))


def _named(columns: Sequence[str], name: str) -> list[str]:
    return [column for column in columns if names.key(column) == names.key(name) != ""]


def columns_for(columns: Sequence[str], role: str) -> list[str]:
    """Return those that have one of the role's usual names."""
    usual = (USUAL_NAMES | SESSION_NAMES)[role].split()
    usual += [form.columns[role] for form in FORMATS if role in GENERIC.required]
    keys = set(map(names.key, usual))
    return [c for c in columns if names.key(split_unit(c)[0] if role in ("time", "delay") else c) in keys]


def _the_one(role: str, found: list[str], columns: Sequence[str], name: str = "") -> str:
    if len(set(map(names.key, found))) == 1:
        return found[0]
    if found:
        problem = f"{' or '.join(found)} could be its {role}"
    else:
        shown = ", ".join(repr(column[:40]) for column in columns[:SHOWN_COLUMNS])
        problem = f"no column {repr(name) if name else f'for {role}'} among {shown}"
    remedy = f"name the right one with trace.columns.{role}=NAME"
    if role == "time" and not (found or name):
        remedy += ", or let load.concurrency or load.rate_rps set a run's times"
    raise ValueError(f"{problem}; {remedy}")
