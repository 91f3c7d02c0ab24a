"""Generate one class: its conversations, their lengths and their arrivals.

Until the end, the turns of a conversation lie next to each other, in order.
"""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from cascade.traces.standin.draws import ranked, spread, whole
from cascade.traces.standin.prefixes import prefix_tree
from cascade.traces.standin.shapes import SHAPES, SPAN_S, Shape
from cascade.traces.trace import Trace

_MINUTES = SPAN_S // 60
_DRIFT_MINUTES = 8  # how long a busy or quiet spell lasts
_OPENING_SKEW = 0.7  # below 1, conversations open with longer prompts than lone requests have
_BREVITY = 0.25  # how much shorter the replies and pauses of long conversations are


def generate(class_name: str, rng: np.random.Generator) -> Trace:
    shape = SHAPES[class_name]
    turns = _conversation_turns(shape)
    brevity = np.repeat(turns, turns).astype(np.float64) ** -_BREVITY
    output_tokens = whole(ranked(shape.output_tokens, rng.random(shape.requests) * brevity))
    input_tokens, is_first = _prompts(shape, turns, output_tokens, rng)
    return Trace(
        name=class_name,
        arrival_s=_arrivals_s(shape, is_first, brevity, rng),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        class_id=np.zeros(shape.requests, np.int32),
        conversation=np.cumsum(is_first) - 1,
        tree=prefix_tree(shape, input_tokens, is_first, rng),
        classes=(class_name,),
        synthetic=True,
        checksums={},
        notes=(f"{class_name}: a synthetic stand-in for the Bailian trace",),
    ).in_arrival_order()


def _conversation_turns(shape: Shape) -> NDArray[np.int64]:
    """The turns of each conversation, longest first. Within a band of turns, a fixed share goes on."""
    reaching = [float(shape.requests - sum(shape.later_turns.values()))]  # conversations, by turn
    shares = np.linspace(0, 1, 1001)
    for (first, last), requests in shape.later_turns.items():
        steps = np.arange(1, last - first + 2)
        share = np.interp(requests, reaching[-1] * (shares[:, None] ** steps).sum(axis=1), shares)
        reaching.extend(reaching[-1] * share**steps)
    counts = whole(np.array(reaching))
    counts[0] += shape.requests - counts.sum()
    return np.repeat(np.arange(len(counts), 0, -1), np.diff(counts[::-1], prepend=0))


def _prompts(
    shape: Shape, turns: NDArray[np.int64], output_tokens: NDArray[np.int64], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each prompt's length, and whether it opens a conversation.

    Lengths come from a pool with the right percentiles. A later turn takes the shortest that holds its
    history and new text, or starts afresh if none does. Lone requests take what is left.
    """
    pool = whole(spread(shape.input_tokens, shape.requests)).tolist()
    in_dialogue = int(turns[turns > 1].sum())
    growth = output_tokens[:in_dialogue] + whole(ranked(shape.new_tokens, rng.random(in_dialogue)))
    lengths: list[int] = []
    is_first = np.ones(shape.requests, np.bool_)
    for end in np.cumsum(turns[turns > 1]).tolist():
        start = len(lengths)
        for request in range(start, end):
            index = (
                bisect_left(pool, lengths[-1] + int(growth[request - 1])) if request > start else len(pool)
            )
            is_first[request] = index == len(pool)
            if is_first[request]:
                room = shape.input_tokens[99] - int(growth[request : end - 1].sum())
                index = int(bisect_left(pool, room) * rng.random() ** _OPENING_SKEW)
            lengths.append(pool.pop(index))
    return np.array(lengths + rng.permutation(pool).tolist(), np.int64), is_first


def _arrivals_s(
    shape: Shape, is_first: NDArray[np.bool_], brevity: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Conversations start at a drifting rate, early enough to end within the span."""
    conversation = np.cumsum(is_first) - 1
    gap_s = np.zeros(len(is_first))
    gap_s[~is_first] = ranked(shape.gap_s, (rng.random(len(is_first)) * brevity)[~is_first])
    gap_s *= (SPAN_S / np.maximum(np.bincount(conversation, gap_s), SPAN_S))[conversation]
    duration_s = np.bincount(conversation, gap_s)

    edges_s = np.linspace(0, SPAN_S, _MINUTES + 1)
    started = np.cumsum([0, *_rate_by_minute(shape, rng)])
    latest = np.interp(SPAN_S - duration_s, edges_s, started)
    start_s = np.interp(rng.random(len(latest)) * latest, started, edges_s)

    elapsed_s = np.cumsum(gap_s)
    arrival_s = (start_s - elapsed_s[is_first])[conversation] + elapsed_s
    return whole(1000 * (arrival_s - arrival_s.min())) / 1000  # Bailian records milliseconds


def _rate_by_minute(shape: Shape, rng: np.random.Generator) -> NDArray[np.float64]:
    memory = np.exp(-np.arange(5 * _DRIFT_MINUTES) / _DRIFT_MINUTES)
    drift = np.convolve(rng.normal(size=_MINUTES + len(memory) - 1), memory, "valid")
    return ranked(shape.rate, drift)
