"""A synthetic stand-in for Weka's sessions of coding agents.

Until the end, the requests of an agent lie next to each other, in order, and sub-agents come after all others.
"""

import numpy as np
from numpy.typing import NDArray

from cascade.traces.branches import branching_tree
from cascade.traces.runs import running_sums
from cascade.traces.standin.draws import ranked, spread, whole
from cascade.traces.standin.shapes import Percentiles
from cascade.traces.trace import DEFAULT_CLASS, Trace
from cascade.traces.tree import BLOCK_TOKENS
from cascade.traces.turns import Turns

Integers = NDArray[np.int64]

USUAL_REQUESTS = 50_000
ID_TOKENS = 64  # prompts share whole ids, as in Weka's files

# Fitted to Weka's corpus, without its sub-agents. The values at 0 are assumed.
INPUT_TOKENS: Percentiles = {0: 16_000, 10: 43_308, 50: 104_644, 90: 235_882, 99: 500_022, 100: 894_371}
OUTPUT_TOKENS: Percentiles = {0: 1, 10: 105, 50: 216, 90: 899, 99: 3_663, 100: 18_195}
THINK_S: Percentiles = {0: 0.5, 10: 4, 50: 10, 90: 166, 99: 3_029, 100: 77_589}
SESSION_REQUESTS: Percentiles = {0: 2, 10: 7, 50: 45, 90: 156, 99: 330, 100: 514}
_PARENT_SHARE, _SUBAGENTS_EACH = 19 / 739, 70 / 19  # of the sessions that have any

# Assumed. The first four only rank the prompts, whose lengths then come from INPUT_TOKENS.
_OPENING_TOKENS: Percentiles = {0: 16_000, 50: 40_000, 90: 150_000, 100: 600_000}
_GROWTH_TOKENS: Percentiles = {0: 50, 50: 600, 90: 3_000, 100: 40_000}
_WINDOW_TOKENS: Percentiles = {0: 150_000, 50: 190_000, 90: 500_000, 100: 900_000}
_COMPACTED_TOKENS = 40_000
_SYSTEM_TOKENS = 14_976  # tools and system prompt, which a compaction keeps
_EDITED_SHARE = 0.035  # of turns, which change their history from some point on; set for the ideal hit ratio
_SUBAGENT_REQUESTS = 12
_SUBAGENT_THINK_S = 4.0
_FIRST_TOKEN_S, _TOKEN_S = 2.0, 0.02  # of the server that the times are recorded on


def generate_sessions(requests: int, rng: np.random.Generator) -> Trace:
    """Generate this many requests, in sessions that all start at 0. With fewer than usual, the fit is loose."""
    mean = spread(SESSION_REQUESTS, 1000).mean() + _PARENT_SHARE * _SUBAGENTS_EACH * _SUBAGENT_REQUESTS
    sessions = round(requests / mean)
    subagents = round(sessions * _PARENT_SHARE * _SUBAGENTS_EACH)
    own = requests - subagents * _SUBAGENT_REQUESTS
    shares = np.cumsum(rng.permutation(spread(SESSION_REQUESTS, sessions)))
    sizes = np.diff(whole(shares / shares[-1] * own), prepend=0)
    spawner = _spawners(sizes, subagents, rng)

    agent = np.repeat(np.arange(sessions + subagents), np.append(sizes, [_SUBAGENT_REQUESTS] * subagents))
    is_first = np.diff(agent, prepend=-1) != 0
    later = np.flatnonzero(~is_first)
    growth = running_sums(whole(ranked(_GROWTH_TOKENS, rng.random(requests))), is_first)
    input_tokens = np.append(_prompts(agent[:own], growth[:own], rng), _SYSTEM_TOKENS + growth[own:])
    output_tokens = np.concatenate(
        [whole(ranked(OUTPUT_TOKENS, rng.random(n))) for n in (own, requests - own)]
    )
    think_s = np.where(is_first, 0, _SUBAGENT_THINK_S)
    think_s[later[later < own]] = np.round(ranked(THINK_S, rng.random(own - sessions)), 3)

    firsts = own + _SUBAGENT_REQUESTS * np.arange(subagents)
    lasts = firsts + _SUBAGENT_REQUESTS - 1
    return Trace(
        name="agentic",
        arrival_s=_arrivals_s(is_first, output_tokens, think_s, spawner),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        class_id=np.zeros(requests, np.int32),
        conversation=np.append(np.arange(sessions), agent[spawner])[agent],
        tree=branching_tree(
            np.arange(requests) - 1, _shared_blocks(input_tokens, is_first, rng), input_tokens // BLOCK_TOKENS
        ),
        classes=(DEFAULT_CLASS,),
        synthetic=True,
        checksums={},
        notes=("agentic: a synthetic stand-in for Weka's sessions",),
        description="a synthetic stand-in for Weka's agent sessions",
        turns=Turns(
            request=np.concatenate([later, firsts, spawner + 1]),
            earlier=np.concatenate([later - 1, spawner, lasts]),
            think_s=np.append(think_s[later], np.zeros(2 * subagents)),
        ),
        after_reply=True,
    ).in_arrival_order()


def _spawners(sizes: Integers, subagents: int, rng: np.random.Generator) -> Integers:
    """Return the turn that spawns each sub-agent. A parent has two such turns, and neither is its last."""
    parents = rng.choice(np.flatnonzero(sizes > 1), round(len(sizes) * _PARENT_SHARE), replace=False)
    turns = (sizes.cumsum() - sizes)[parents] + rng.integers(sizes[parents] - 1, size=(2, len(parents)))
    return np.resize(turns, subagents)


def _prompts(session: Integers, growth: Integers, rng: np.random.Generator) -> Integers:
    """A context grows until it fills its session's window, and is then compacted."""
    opening = ranked(_OPENING_TOKENS, rng.random(session[-1] + 1))
    window = np.maximum(ranked(_WINDOW_TOKENS, rng.random(len(opening))), 1.2 * opening)[session]
    context = opening[session] + growth
    compacted = _COMPACTED_TOKENS + (context - window) % (window - _COMPACTED_TOKENS)
    return whole(ranked(INPUT_TOKENS, np.where(context < window, context, compacted)))


def _shared_blocks(input_tokens: Integers, is_first: NDArray[np.bool_], rng: np.random.Generator) -> Integers:
    """With the prompt before. As in Weka's ids, no reply is seen to be reused."""
    before = np.roll(input_tokens, 1)
    kept = np.where(rng.random(len(before)) < _EDITED_SHARE, rng.random(len(before)), 1) * (
        input_tokens >= before
    )
    tokens = _SYSTEM_TOKENS + whole(kept * (before - _SYSTEM_TOKENS))
    return np.where(is_first, 0, tokens // ID_TOKENS * (ID_TOKENS // BLOCK_TOKENS))


def _arrivals_s(
    is_first: NDArray[np.bool_], output_tokens: Integers, think_s: NDArray[np.float64], spawner: Integers
) -> NDArray[np.float64]:
    reply_ms = whole(1000 * reply_time_s(output_tokens))
    gap_ms = np.where(is_first, 0, np.roll(reply_ms, 1) + whole(1000 * think_s))
    own = len(gap_ms) - len(spawner) * _SUBAGENT_REQUESTS
    subagent_ms = (running_sums(gap_ms, is_first) + reply_ms)[
        own + _SUBAGENT_REQUESTS - 1 :: _SUBAGENT_REQUESTS
    ]
    np.maximum.at(gap_ms, spawner + 1, reply_ms[spawner] + subagent_ms)
    time_ms = running_sums(gap_ms, is_first)
    time_ms[own:] += np.repeat((time_ms + reply_ms)[spawner], _SUBAGENT_REQUESTS)
    return time_ms / 1000


def reply_time_s(output_tokens: Integers) -> NDArray[np.float64]:
    return _FIRST_TOKEN_S + _TOKEN_S * output_tokens
