"""Tenants and conversations. Each instance, and the router, knows only those that it has seen."""

from cascade.sim.records import NONE
from cascade.sim.state import Groups, Sim

ROUTER = NONE  # as an owner


def join(sim: Sim, r: int, owner: int) -> None:
    """Find the owner's rows for the request's tenant and conversation."""
    if len(sim.members):
        member = sim.members[r]
        member.tenant_row = _row(sim.tenants, member.tenant, owner)
        member.conversation_row = _row(sim.conversations, sim.requests[r].conversation, owner)


def _row(known: Groups, index: int, owner: int) -> int:
    if len(known.groups) == 0:
        return 0
    group = known.groups[index]
    row = group.first_row
    while row != NONE and known.rows[row].owner != owner:
        row = known.rows[row].other
    if row == NONE:
        row = known.spare.unused
        known.spare.unused += 1
        known.rows[row].owner, known.rows[row].other, group.first_row = owner, group.first_row, row
    return row
