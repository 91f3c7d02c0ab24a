"""How much HBM a request holds, by type of layer, as in vLLM's hybrid KV cache manager."""

from typing import NamedTuple

from cascade.sim.system import System
from cascade.traces.tree import BLOCK_TOKENS

_MOST_BYTES = 2**62  # so that sums of sizes fit in 64 bits


class KvSizes(NamedTuple):
    """For a model with full attention in every layer, all but the first three are zero."""

    hbm_bytes: int
    full_block_bytes: int  # of a block, in the layers with full attention
    cached_block_bytes: int  # of a block that no resident uses
    window_block_bytes: int  # of a block, in the layers with a sliding window
    prefill_window_blocks: int  # the most blocks that a prefill holds in those layers
    decode_window_blocks: int
    state_bytes: int


def kv_sizes(system: System, step_tokens: int, async_scheduling: bool) -> KvSizes:
    """`step_tokens` is the most that a step may have."""
    block_bytes = system.kv_bytes_per_token * BLOCK_TOKENS
    window_block_bytes = system.window_bytes_per_token * BLOCK_TOKENS
    steps_in_flight = 2 if async_scheduling else 1
    # A window keeps the tokens in flight and those that the first of them attends to. It starts in mid-block.
    prefill_blocks = blocks_for(system.window_tokens - 1 + steps_in_flight * step_tokens) + 1
    decode_blocks = blocks_for(system.window_tokens - 2 + steps_in_flight) + 1
    return KvSizes(
        hbm_bytes=min(system.hbm_tokens // BLOCK_TOKENS * block_bytes, _MOST_BYTES),
        full_block_bytes=block_bytes - window_block_bytes,
        cached_block_bytes=block_bytes - window_block_bytes or block_bytes,
        window_block_bytes=window_block_bytes,
        prefill_window_blocks=prefill_blocks if window_block_bytes else 0,
        decode_window_blocks=decode_blocks if window_block_bytes else 0,
        state_bytes=system.state_bytes,
    )


def longest_tokens(system: System, step_tokens: int, async_scheduling: bool) -> int:
    """Of prompt and reply together; a longer request is rejected. The last token needs no KV.

    It must fit as a prefill, since a preempted request is prefilled again.
    """
    sizes = kv_sizes(system, step_tokens, async_scheduling)
    room_bytes = max(sizes.hbm_bytes - sizes.state_bytes, 0)
    blocks = room_bytes // (sizes.full_block_bytes + sizes.window_block_bytes)
    if blocks >= sizes.prefill_window_blocks:
        if not sizes.full_block_bytes:
            return system.context_tokens
        window_bytes = sizes.prefill_window_blocks * sizes.window_block_bytes
        blocks = (room_bytes - window_bytes) // sizes.full_block_bytes
    return min(system.context_tokens, blocks * BLOCK_TOKENS + 1)


def blocks_for(tokens: int) -> int:
    return (tokens + BLOCK_TOKENS - 1) // BLOCK_TOKENS


def prefill_bytes(sizes: KvSizes, tokens: int) -> int:
    """What a prefill holds when it has come this far, the blocks that it shares included."""
    return _held_bytes(sizes, blocks_for(tokens), sizes.prefill_window_blocks)


def decode_bytes(sizes: KvSizes, tokens: int) -> int:
    return _held_bytes(sizes, blocks_for(tokens), sizes.decode_window_blocks)


def _held_bytes(sizes: KvSizes, blocks: int, window_blocks: int) -> int:
    window_bytes = min(blocks, window_blocks) * sizes.window_block_bytes
    return blocks * sizes.full_block_bytes + window_bytes + sizes.state_bytes
