"""How the workloads of Table II are drawn from the four classes."""

from collections.abc import Mapping

import numpy as np

from cascade.traces.seeds import Stream, generator
from cascade.traces.stats import TABLE_II
from cascade.traces.trace import Trace, merge

# These shares give every count of Table II exactly.
_HEAVY_SHARE = {"chatbot": 1.0, "tool_agent": 0.4, "coder": 1.0, "reasoning": 1.0}
LIGHT_SHARE = 0.05


def mix(name: str, parts: Mapping[str, Trace], heavy_recipe: str, seed: int) -> Trace:
    """The workload of this name, from whole traces by class."""
    counts = _request_counts(
        name, {class_name: len(part) for class_name, part in parts.items()}, heavy_recipe
    )
    samples = [
        sample_conversations(part, counts[class_name], generator(seed, Stream.MIX, class_name))
        for class_name, part in parts.items()
    ]
    return merge(name, samples)


def sample_conversations(trace: Trace, requests: int, rng: "np.random.Generator") -> Trace:
    """Whole conversations at random: as near to this many requests as they allow, and at least one."""
    if requests >= len(trace):
        return trace
    turns = np.bincount(trace.conversation).tolist()
    order = rng.permutation(len(turns)).tolist()
    chosen = []
    for conversation in order:
        if turns[conversation] <= requests:
            chosen.append(conversation)
            requests -= turns[conversation]
    return trace.take(np.flatnonzero(np.isin(trace.conversation, chosen or order[:1])))


def _request_counts(name: str, sizes: dict[str, int], heavy_recipe: str) -> dict[str, int]:
    heavy = name.removesuffix("_heavy")
    if name == "uniform":
        return _in_proportion(dict.fromkeys(sizes, 1), TABLE_II[name]["requests"], sizes)
    if heavy == name:
        return sizes
    if heavy_recipe == "text":  # half of all requests, and the rest in three equal parts
        return _in_proportion(dict.fromkeys(sizes, 1) | {heavy: 3}, TABLE_II[name]["requests"], sizes)
    shares = dict.fromkeys(sizes, LIGHT_SHARE) | {heavy: _HEAVY_SHARE[heavy]}
    return {class_name: round(shares[class_name] * size) for class_name, size in sizes.items()}


def _in_proportion(weights: dict[str, int], total: float, sizes: dict[str, int]) -> dict[str, int]:
    """Split `total` by weight, or the most that can be split so before a class runs out."""
    unit = min(total / sum(weights.values()), *(sizes[name] / weight for name, weight in weights.items()))
    # Rounding the running sum keeps the total exact.
    counts = np.diff(np.round(unit * np.cumsum([0, *weights.values()]))).astype(int)
    return dict(zip(weights, counts.tolist(), strict=True))
