"""The substituted attention, against attention written out in full."""

import torch

from cascade.live.cpu import attention

HEADS, KV_HEADS, HEAD_SIZE, BLOCK = 6, 2, 8, 16
# Tokens in the cache after the step, and those of them that the step computes.
SEQUENCES = [(1, 1), (40, 9), (16, 1), (33, 1), (20, 20), (70, 1)]


def test_chunks_and_decodes_attend_to_their_own_past_in_scattered_blocks():
    torch.manual_seed(0)
    table = torch.randperm(5 * len(SEQUENCES)).view(len(SEQUENCES), -1).int()
    caches = [torch.randn(table.numel(), KV_HEADS, BLOCK, HEAD_SIZE) for _ in "kv"]
    lengths, new = torch.tensor(SEQUENCES).T
    keys, values = (torch.randn(int(lengths.sum()), KV_HEADS, HEAD_SIZE) for _ in "kv")
    slots = torch.empty(len(keys), dtype=torch.long)
    positions = torch.cat([torch.arange(length) for length in lengths])
    attention.map_slots(starts(lengths), positions, table, slots, BLOCK)
    attention.write_cache(keys, values, *caches, slots)

    # Large, so that a softmax that forgets to subtract its peak overflows.
    query = 100 * torch.randn(int(new.sum()), HEADS, HEAD_SIZE)
    output = torch.empty_like(query)
    attention.attend(
        query=query,
        key_cache=caches[0],
        value_cache=caches[1],
        output=output,
        query_start_loc=starts(new),
        seq_lens=lengths,
        scale=0.3,
        block_table=table,
        scheduler_metadata=attention.Plan(),
    )

    expected = []
    for q, k, v in zip(query.split([*new]), keys.split([*lengths]), values.split([*lengths]), strict=True):
        k, v = (each.repeat_interleave(HEADS // KV_HEADS, 1) for each in (k, v))
        for row, seen in zip(q, range(len(k) - len(q) + 1, len(k) + 1), strict=True):
            weights = (0.3 * torch.einsum("hd,thd->ht", row, k[:seen])).softmax(-1)
            expected.append(torch.einsum("ht,thd->hd", weights, v[:seen]))
    torch.testing.assert_close(output, torch.stack(expected), atol=1e-4, rtol=1e-4)


def starts(counts):
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])
