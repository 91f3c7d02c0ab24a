"""A smaller trace of the same shape, for a slow engine."""

from dataclasses import replace

import numpy as np

from cascade.config.schema import TraceConfig
from cascade.traces.branches import with_replies_cut
from cascade.traces.mixes import sample_conversations
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, compact_tree, sums_from_top


def scale_down(trace: Trace, config: TraceConfig, seed: int) -> Trace:
    if config.requests is not None:
        trace = sample_conversations(trace, config.requests, np.random.default_rng(seed))
    if config.input_scale < 1:
        trace = _shorten_prompts(trace, config.input_scale)
    outputs = np.round(trace.output_tokens * config.output_scale).astype(np.int64)
    outputs = np.maximum(outputs, trace.output_tokens > 0)
    tree = with_replies_cut(trace.tree, (trace.input_tokens + outputs - 1) // BLOCK_TOKENS)
    return replace(trace, output_tokens=outputs, tree=tree)


def _shorten_prompts(trace: Trace, scale: float) -> Trace:
    """Each point where prompts part moves to its scaled depth, so they keep the share that they share."""
    tree = trace.tree
    depth = np.append(sums_from_top(tree.parent, tree.blocks), 0)  # the spare last entry is NO_NODE's
    scaled = (depth * scale).astype(np.int64)
    whole_tokens = scaled[tree.leaf] * BLOCK_TOKENS
    tokens = np.clip(np.round(trace.input_tokens * scale), whole_tokens, whole_tokens + BLOCK_TOKENS - 1)
    return replace(
        trace,
        input_tokens=np.maximum(tokens, 1).astype(np.int64),
        tree=compact_tree(tree.parent, scaled[:NO_NODE] - scaled[tree.parent], tree.leaf, tree.reply_leaf),
    )
