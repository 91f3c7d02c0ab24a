"""When the turns of a table's sessions are due, from their times and their delays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.traces.readers.rows import Table
from cascade.traces.readers.values import ABSENT
from cascade.traces.runs import running_maxima, running_sums
from cascade.traces.turns import Turns, consecutive_turns


class Timing(NamedTuple):
    """Each array has an entry a row."""

    time_ns: NDArray[np.int64]
    place: NDArray[np.int64]  # orders rows of one time: as in the file, but each session's in their turn
    waited_ns: NDArray[np.int64]  # the delays of the session so far
    has_delay: NDArray[np.bool_]
    after_reply: bool
    notes: tuple[str, ...]

    def turns(self, rows: NDArray[np.int64], session: NDArray[np.int64]) -> Turns:
        """Link these rows, which are in arrival order. The delay of one left out passes to the next."""
        turns = consecutive_turns(session)
        later, earlier = rows[turns.request], rows[turns.earlier]
        think_s = (self.waited_ns[later] - self.waited_ns[earlier]) / 10**9
        return turns._replace(think_s=np.where(self.has_delay[later], think_s, np.nan))


def timing(table: Table, session: NDArray[np.int64]) -> Timing:
    """A turn with no time is due its delay after the one before, as if replies took no time."""
    columns, rounds = table.layout.columns, table.cells("round")
    has_times = np.bincount(session, table.time_ns == ABSENT)[session] == 0
    order = np.lexsort((rounds, np.where(has_times, table.time_ns, 0), session))
    is_first = np.diff(session[order], prepend=ABSENT) != 0
    time_ns = table.time_ns[order]
    if table.layout.form.times_are_starts:
        time_ns[~is_first] = ABSENT
    delay_ns = _delays_ns(table, order, is_first)
    is_timed, is_delayed = time_ns != ABSENT, (delay_ns != ABSENT) | (time_ns == ABSENT)
    delay_ns = np.maximum(delay_ns, 0)
    if delay_ns.sum(dtype=float) + time_ns.max() >= 2**63:
        raise table.source.error(None, "its delays add up to a time that is out of range")

    notes = []
    if is_timed.any() and len(untimed := order[is_first & ~is_timed]):
        if "end" not in columns:
            reason = f"{columns['time']} is missing, though this turn opens its session and others have times"
            raise table.source.error(table.line[untimed.min()], reason)
        notes.append(f"{len(untimed)} sessions have no time at their first turn, and start with the file")
    if repeats := (~is_first[1:] & (np.diff(rounds[order]) == 0) & (rounds[order][1:] != ABSENT)).sum():
        notes.append(
            f"{repeats} rows repeat the {columns['round']} before them, and are read as further turns"
        )
    start_ns = time_ns[is_timed].min() if is_timed.any() else 0
    steps_ns = np.where(is_timed, time_ns, delay_ns + start_ns * is_first)
    due_ns = running_sums(steps_ns, is_first | is_timed)
    in_turn_ns = running_maxima(due_ns, is_first)
    if early := (in_turn_ns != due_ns).sum():
        notes.append(f"{early} turns were due before the turn that they follow, and are now due with it")

    back = np.argsort(order)
    return Timing(
        time_ns=in_turn_ns[back],
        place=np.argsort(session, kind="stable")[back],
        waited_ns=running_sums(delay_ns, is_first)[back],
        has_delay=is_delayed[back],
        after_reply=bool((~is_first & ~is_timed).any()) and "end" not in columns,
        notes=tuple(notes),
    )


def _delays_ns(table: Table, order: NDArray[np.int64], is_first: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the wait before each of these rows. Some formats give it, or the reply's end, in the row before."""
    if "end" in table.layout.columns:
        time_ns, end_ns = table.time_ns[order], np.roll(table.cells("end")[order], 1)
        is_known = ~is_first & (time_ns != ABSENT) & (end_ns != ABSENT)
        return np.where(is_known, np.maximum(time_ns - end_ns, 0), ABSENT)
    delay_ns: NDArray[np.int64] = table.cells("delay")[order]
    return np.where(is_first, ABSENT, np.roll(delay_ns, 1)) if table.layout.form.delays_follow else delay_ns
