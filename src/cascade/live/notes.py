"""What a reader must know before trusting a live run's figures."""

from collections.abc import Iterator

import numpy as np

from cascade.live.client_load import LATE_S
from cascade.live.traffic import Traffic
from cascade.results.causes import Columns


def reply_notes(traffic: Traffic) -> Iterator[str]:
    """Where the server's replies were not what was asked for, or did not say what they held."""
    asked = np.maximum(traffic.trace.output_tokens[traffic.rows], 1).tolist()
    done = [(reply, tokens) for reply, tokens in zip(traffic.replies, asked, strict=True) if not reply.error]
    if short := [(reply.output_tokens, tokens) for reply, tokens in done if reply.output_tokens < tokens]:
        came, due = map(sum, zip(*short, strict=True))
        yield (
            f"Warning: {len(short):,} of the replies ended early. In the first, {short[0][0]:,} of {short[0][1]:,} "
            f"tokens came, and in all {came:,} of {due:,}, so the server did less work than the trace asks for. "
            "vLLM's ignore_eos prevents that, with server.vllm_fields=true."
        )
    if count := sum(not reply.is_counted for reply, _ in done):
        yield (
            f"Warning: the server did not count the tokens of {count:,} of the replies. One that ended for its "
            "length counts as all that were asked for, and any other as a token a chunk."
        )
    if count := sum(r.output_tokens > 1 and r.first_token_s == r.last_token_s for r, _ in done):
        yield (
            f"Warning: {count:,} of the replies came in one chunk, so their TPOT is 0 and their TTFT covers "
            "every token. A proxy may be holding the stream back."
        )
    if count := traffic.replies_without_ids:
        yield (
            f"No token ids came back for {count:,} of the replies that later prompts go on from. Those prompts hold "
            "random tokens instead, so the server's cache could not reuse the replies. "
            "That needs vLLM's return_token_ids, and server.vllm_fields=true."
        )
    if count := traffic.gave_up_after:
        yield f"The trace was not recycled to the end of load.duration_s, since {count:,} requests in a row failed."


def client_notes(traffic: Traffic, columns: Columns) -> Iterator[str]:
    """Where this machine fell short, and not the server."""
    if traffic.client_limit:
        yield f"Warning: {traffic.client_limit}. No more were sent, and the figures are of those that were."
    if count := int((columns["send_lag_s"] > LATE_S).sum()):
        yield (
            f"Warning: the client sent {count:,} of the requests late, by up to {columns['send_lag_s'].max():.3g} s. "
            "Latencies leave that lag out, but the server got other arrival times than were asked for."
        )
    if count := int(columns["client_miss"].sum()):
        yield (
            f"Warning: {count:,} of the misses may be the client's and not the server's, since it stalled for "
            "longer than they missed by. Give it a core of its own, and replay again."
        )
