"""Paged causal attention. A cache has the shape [blocks, KV heads, block tokens, head size]."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Chunk(NamedTuple):
    rows: slice  # of the step's queries
    blocks: Tensor
    visible: Tensor  # [queries, keys]


class Decodes(NamedTuple):
    """All one-token queries of a step, with their blocks end to end."""

    rows: Tensor
    blocks: Tensor
    owner: Tensor  # by block, an index into `rows`
    unused: Tensor  # [blocks, 1, 1, block tokens]


@dataclass
class Plan:
    """A step's split into chunks and decodes, which its first layer makes and the other layers reuse."""

    work: tuple[list[Chunk], Decodes | None] | None = None


def map_slots(starts: Tensor, positions: Tensor, block_table: Tensor, slots: Tensor, size: int) -> None:
    request = torch.repeat_interleave(starts.diff())
    position = positions[: len(request)]
    slots[: len(request)] = block_table[request, position // size] * size + position % size


def write_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_: Any, **__: Any
) -> None:
    slots = slots[: len(key)]
    block, offset = slots // key_cache.shape[2], slots % key_cache.shape[2]
    key_cache[block, :, offset] = key[: len(slots)]
    value_cache[block, :, offset] = value[: len(slots)]


def attend(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    scheduler_metadata: Plan,
    **_: Any,
) -> None:
    plan = scheduler_metadata
    plan.work = plan.work or _plan(
        query_start_loc.tolist(), seq_lens.tolist(), block_table, key_cache.shape[2]
    )
    chunks, decodes = plan.work
    for rows, blocks, visible in chunks:
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[None] for cache in (key_cache, value_cache)
        )
        output[rows] = scaled_dot_product_attention(
            query[rows].transpose(0, 1)[None], keys, values, visible, scale=scale, enable_gqa=True
        )[0].transpose(0, 1)
    if decodes:
        output[decodes.rows] = _attend_decodes(query[decodes.rows] * scale, key_cache, value_cache, decodes)


def _plan(
    starts: list[int], lengths: list[int], block_table: Tensor, size: int
) -> tuple[list[Chunk], Decodes | None]:
    chunks, rows, tables, positions = [], [], [], []
    for start, stop, length, table in zip(starts, starts[1:], lengths, block_table.long(), strict=False):
        blocks = table[: -(-length // size)]
        keys = torch.arange(len(blocks) * size)
        if stop - start == 1:
            rows.append(start)
            tables.append(blocks)
            positions.append(keys - length)
        else:
            queries = torch.arange(length - (stop - start), length)
            chunks.append(Chunk(slice(start, stop), blocks, keys <= queries[:, None]))
    if not rows:
        return chunks, None
    owner = torch.repeat_interleave(torch.tensor([len(table) for table in tables]))
    unused = torch.cat(positions).view(-1, 1, 1, size) >= 0
    return chunks, Decodes(torch.tensor(rows), torch.cat(tables), owner, unused)


def _attend_decodes(query: Tensor, key_cache: Tensor, value_cache: Tensor, decodes: Decodes) -> Tensor:
    """Attend block by block, so that the cost follows the summed context, as it does on a GPU."""
    _, blocks, owner, unused = decodes
    grouped = query.unflatten(1, (key_cache.shape[1], -1))
    scores = (grouped[owner] @ key_cache[blocks].mT).masked_fill_(unused, -torch.inf)
    peaks = scores.amax(-1)
    peak = peaks.new_empty(grouped.shape[:-1]).scatter_reduce_(
        0, owner[:, None, None].expand_as(peaks), peaks, "amax", include_self=False
    )
    weights = (scores - peak[owner, ..., None]).exp_()
    total = torch.zeros_like(peak).index_add_(0, owner, weights.sum(-1))
    mixed = grouped.new_zeros(grouped.shape).index_add_(0, owner, weights @ value_cache[blocks])
    return (mixed / total[..., None]).flatten(1, 2)
