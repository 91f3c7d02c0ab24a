"""A doubly linked list. Chains may share a table, as long as a row is in one of them at a time."""

from cascade.sim.records import NONE, Int32, Record, Table


class Chain(Record):
    first: int = NONE
    last: int = NONE


class Linked(Record):
    previous: Int32
    next: Int32


def append(chain: Chain, rows: Table[Linked], row: int) -> None:
    rows[row].previous = chain.last
    rows[row].next = NONE
    if chain.last == NONE:
        chain.first = row
    else:
        rows[chain.last].next = row
    chain.last = row


def remove(chain: Chain, rows: Table[Linked], row: int) -> None:
    """The row keeps its `next`, so a walk along the chain can go on from it."""
    previous, following = rows[row].previous, rows[row].next
    if previous == NONE:
        chain.first = following
    else:
        rows[previous].next = following
    if following == NONE:
        chain.last = previous
    else:
        rows[following].previous = previous
