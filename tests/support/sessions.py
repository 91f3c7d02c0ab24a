"""What the tests of sessions ask of a trace."""

import numpy as np

from cascade.traces.tree import sums_from_top


def links(trace):
    """Each request, the one that it follows, and the think time, which is None if it is unknown."""
    rows = sorted(zip(*(each.tolist() for each in trace.turns), strict=True))
    return [(request, earlier, None if np.isnan(think_s) else think_s) for request, earlier, think_s in rows]


def reply_blocks(trace):
    """The blocks of each request's prompt and reused reply, or None if no reply is reused."""
    return None if trace.tree.reply_leaf is None else _depths(trace)[trace.tree.reply_leaf].tolist()


def assert_sound(trace):
    assert trace.arrival_s[0] == 0
    assert (np.diff(trace.arrival_s) >= 0).all()
    assert trace.input_tokens.min() >= 1
    blocks = trace.input_tokens // 16
    assert _depths(trace)[trace.tree.leaf].tolist() == blocks.tolist()
    if (replies := reply_blocks(trace)) is not None:
        assert (blocks <= replies).all()
        assert (replies <= np.maximum((trace.input_tokens + trace.output_tokens - 1) // 16, blocks)).all()
    if trace.turns:
        request, earlier, think_s = trace.turns
        assert (earlier < request).all()
        assert (trace.conversation[earlier] == trace.conversation[request]).all()
        assert not ((think_s < 0) | np.isinf(think_s)).any()


def _depths(trace):
    return np.append(sums_from_top(trace.tree.parent, trace.tree.blocks), 0)
