"""Builds the engine's requests, and what they wait for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.sim.records import NONE, Table, table
from cascade.sim.state import Reply, Request, Session, Wait
from cascade.sim.workload import Workload
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree, sums_from_top


class Requests(NamedTuple):
    requests: Table[Request]
    waits: Table[Wait]  # in order of the request that is waited for, and then of the session
    sessions: Table[Session]
    first_due: int


def build_requests(workload: Workload) -> Requests:
    trace, rows = workload.trace, np.arange(len(workload.trace))
    waiting, earlier = (np.asarray(column, np.intp) for column in workload.waits[:2])
    if not ((earlier >= 0) & (earlier < waiting) & (waiting < len(rows))).all():
        raise ValueError("a request can only wait for an earlier row of the trace")
    delay_s = np.asarray(workload.waits.delay_s, float)

    # In a closed loop, the requests that open a session wait for its start. Those waits come after all others.
    session = rows if workload.session is None else workload.session
    sizes = np.bincount(session) if workload.concurrency else np.zeros(0, int)
    if workload.concurrency:
        opens = session >= workload.concurrency
        opens[waiting[session[waiting] == session[earlier]]] = False
        waiting, earlier = np.append(waiting, rows[opens]), np.append(earlier, len(rows) + session[opens])
        delay_s = np.append(delay_s, np.zeros(opens.sum()))
    by_earlier = np.argsort(earlier, kind="stable")
    waits = table(Wait, len(earlier), request=waiting[by_earlier], delay_s=delay_s[by_earlier])
    bounds = np.append(0, np.cumsum(np.bincount(earlier, minlength=len(rows) + len(sizes))))
    first_wait, end_wait = bounds[:-1], bounds[1:]
    sessions = table(
        Session,
        len(sizes),
        unfinished=sizes,
        first_wait=first_wait[len(rows) :],
        end_wait=end_wait[len(rows) :],
    )

    unmet_waits = np.bincount(waiting, minlength=len(rows))
    if (unmet_waits[workload.send_s == np.inf] > 0).any():
        raise ValueError("a request that the caller sends cannot also wait for others, or for a closed loop")
    first_due, next_due = _in_order_of_time(workload.send_s, unmet_waits == 0)
    requests = table(
        Request,
        len(rows),
        sent_s=workload.send_s,
        ttft_slo_s=np.array(workload.slos, float)[trace.class_id, 0],
        tpot_slo_s=np.array(workload.slos, float)[trace.class_id, 1],
        unmet_waits=unmet_waits,
        first_wait=first_wait[: len(rows)],
        end_wait=end_wait[: len(rows)],
        next_due=next_due,
        session=session,
        conversation=trace.conversation,
        input_tokens=trace.input_tokens,
        output_tokens=np.maximum(trace.output_tokens, 1),  # a server gives one token at least
        estimate_factor=workload.estimate_factor,
        node=len(trace.tree.blocks) + rows,
        path_blocks=trace.input_tokens // BLOCK_TOKENS,
        prefill_s=workload.overhead_s,
    )
    return Requests(requests, waits, sessions, first_due)


def build_replies(tree: PrefixTree) -> Table[Reply]:
    if tree.reply_leaf is None:
        return table(Reply, 0)
    node = np.where(tree.reply_leaf == tree.leaf, NONE, tree.reply_leaf)
    depth_blocks = np.append(sums_from_top(tree.parent, tree.blocks), 0)
    return table(Reply, len(node), node=node, path_blocks=depth_blocks[np.where(node == NONE, NO_NODE, node)])


def _in_order_of_time(
    send_s: NDArray[np.float64], is_free: NDArray[np.bool_]
) -> tuple[int, NDArray[np.int64]]:
    """The first of the requests that wait for no other, and for each of them the next."""
    due = np.flatnonzero(is_free & (send_s < np.inf))
    due = np.append(due[np.argsort(send_s[due], kind="stable")], NONE)
    next_due = np.full(len(send_s), NONE)
    next_due[due[:-1]] = due[1:]
    return int(due[0]), next_due
