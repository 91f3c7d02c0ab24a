"""Which instance wakes next: a tournament tree, in which ties go to the lower instance."""

import math

from cascade.sim.jit import inline
from cascade.sim.records import Record, Table, table


class Wake(Record):
    time_s: float = math.inf
    instance: int


def new_clock(instances: int) -> Table[Wake]:
    """Row 1 holds the earliest wake, and the second half of the rows one for each instance."""
    return table(Wake, 2 << (instances - 1).bit_length())


@inline
def set_wake(clock: Table[Wake], instance: int, time_s: float) -> None:
    row = len(clock) // 2 + instance
    clock[row].time_s = time_s
    clock[row].instance = instance
    while row > 1:
        row //= 2
        winner = clock[2 * row + (clock[2 * row + 1].time_s < clock[2 * row].time_s)]
        clock[row].time_s = winner.time_s
        clock[row].instance = winner.instance
