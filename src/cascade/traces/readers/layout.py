"""Which of a file's columns has which role: as the user says, else as its format does, else by its name."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from cascade.config.schema import TraceColumns
from cascade.traces import names
from cascade.traces.readers.clock import split_unit
from cascade.traces.readers.formats import FORMATS, GENERIC, USUAL_NAMES, Format

_SHOWN_COLUMNS = 20


@dataclass(frozen=True)
class Layout:
    form: Format
    columns: dict[str, str]  # by role


def is_header(columns: Sequence[str], given: TraceColumns) -> bool:
    """One required column may lack, to be reported by name."""
    named = _by_role(given)
    found = (_named(columns, named.get(role, "")) or _usual(columns, role) for role in GENERIC.required)
    return sum(map(bool, found)) >= 2


def find_layout(columns: Sequence[str], given: TraceColumns, needs_times: bool) -> Layout:
    """Find each role's column. Raises ValueError if a required one is absent, or if two could serve."""
    named = _by_role(given)
    form = next((form for form in FORMATS if _fits(form, columns, named)), GENERIC)
    chosen = {}
    for role in USUAL_NAMES | form.columns:
        if role in named:
            chosen[role] = named[role] and _the_one(role, _named(columns, named[role]), columns, named[role])
        elif role in form.required and role in form.columns:
            chosen[role] = _named(columns, form.columns[role])[0]
        elif role in form.columns and (role not in USUAL_NAMES or not _usual(columns, role)):
            chosen[role] = form.columns[role]
        elif role == "time" and not needs_times and not _usual(columns, role):
            continue
        elif (usual := _usual(columns, role)) or role in form.required:
            chosen[role] = _the_one(role, usual, columns)
        else:  # a later row of a JSONL file may yet have it
            chosen[role] = USUAL_NAMES[role].split()[0]
    return Layout(form, {role: column for role, column in chosen.items() if column})


def _by_role(given: TraceColumns) -> dict[str, str]:
    return {role: column for role, column in msgspec.to_builtins(given).items() if column is not None}


def _fits(form: Format, columns: Sequence[str], named: dict[str, str]) -> bool:
    """A format's unit of time says nothing of another column, so choosing one leaves the format."""
    own = form.columns["time"]
    return all(_named(columns, form.columns[role]) for role in form.required) and bool(
        _named([own], named.get("time", own))
    )


def _named(columns: Sequence[str], name: str) -> list[str]:
    return [column for column in columns if names.key(column) == names.key(name) != ""]


def _usual(columns: Sequence[str], role: str) -> list[str]:
    usual = USUAL_NAMES[role].split() + [form.columns[role] for form in FORMATS if role in GENERIC.required]
    keys = set(map(names.key, usual))
    return [c for c in columns if names.key(split_unit(c)[0] if role == "time" else c) in keys]


def _the_one(role: str, found: list[str], columns: Sequence[str], name: str = "") -> str:
    if len(set(map(names.key, found))) == 1:
        return found[0]
    if found:
        problem = f"{' or '.join(found)} could be its {role}"
    else:
        shown = ", ".join(repr(column[:40]) for column in columns[:_SHOWN_COLUMNS])
        problem = f"no column {repr(name) if name else f'for {role}'} among {shown}"
    remedy = f"name the right one with trace.columns.{role}=NAME"
    if role == "time" and not (found or name):
        remedy += ", or let load.concurrency or load.rate_rps set a run's times"
    raise ValueError(f"{problem}; {remedy}")
