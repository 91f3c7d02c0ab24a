"""Checks that hold for both connectors."""

import time

from support.served import BLOCK_S, prompt


def slo_for(blocks):
    """An SLO whose budget affords this many hops of a block, with half of one to spare."""
    return {"ttft_slo_s": (blocks + 0.5) * BLOCK_S}


def assert_restores(client, request, stock_reply, blocks, tokens, decision):
    """Of the 320 tokens that are stored, `tokens` are restored, and the reply is stock vLLM's."""
    series = [
        ("cascade:restore_decisions_total", f'"{decision}"'),
        ("cascade:restore_tokens_total", '"restored"'),
        ("cascade:restore_tokens_total", '"recomputed"'),
    ]
    before = [client.metric(*each) for each in series]
    reply = client.complete(*request, slo_for(blocks))
    assert reply.cached_tokens == tokens
    reply.assert_same_as(stock_reply)
    assert [client.metric(*each) - was for each, was in zip(series, before, strict=True)] == [
        1,
        tokens,
        320 - tokens,
    ]


def abort_restores(client, request, and_dram):
    """Abort at ever later moments. A decode beside it makes each stage last a whole step."""
    for delay_s in (0.005 * 1.4**power for power in range(14)):
        client.empty_hbm(and_dram)
        decode = client.begin(prompt("decode", 4), 300)
        client.await_metric("vllm:num_requests_running", 1)
        restore = client.begin(*request, slo_for(18))
        time.sleep(delay_s)
        restore.close()
        decode.close()
        client.await_idle()
    client.empty_hbm(and_dram)
