"""Which instance wakes next: a tournament tree, in which a tie goes to the lower turn."""

import math

from cascade.sim.records import Record, Table, table


class Wake(Record):
    time_s: float = math.inf
    turn: int


def new_clock(instances: int) -> Table[Wake]:
    """Row 1 holds the earliest wake, and the second half of the rows one for each instance."""
    return table(Wake, 2 << (instances - 1).bit_length())


def set_wake(clock: Table[Wake], instance: int, time_s: float, turn: int) -> None:
    row = len(clock) // 2 + instance
    while row:
        clock[row].time_s = time_s
        clock[row].turn = turn
        rival = clock[row ^ 1]
        # With | and & the compiled code needs no branch, which the CPU could not predict.
        loses = (rival.time_s < time_s) | ((rival.time_s == time_s) & (rival.turn < turn))
        time_s, turn = min(time_s, rival.time_s), turn + loses * (rival.turn - turn)
        row //= 2


def wake_s(clock: Table[Wake], instance: int) -> float:
    return clock[len(clock) // 2 + instance].time_s
