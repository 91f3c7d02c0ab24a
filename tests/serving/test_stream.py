"""Streams as servers send them, read on a clock that the test sets."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from cascade.live.notes import reply_notes
from cascade.live.stream import Reply, Stream
from cascade.live.traffic import Traffic


def chunk(pause_s, text=" w", finish=None, count=None, ids=None):
    event = {"choices": [{"text": text, "finish_reason": finish, "token_ids": ids}]}
    return pause_s, event | ({} if count is None else {"usage": {"completion_tokens": count}})


def usage(count):
    return 0, {"choices": [], "usage": {"completion_tokens": count}}


def read(events):
    stream, now_s = Stream(reply := Reply(0)), 0
    for pause_s, event in events:
        now_s += pause_s
        stream.read(f"data: {json.dumps(event)}\n".encode(), now_s)
    stream.end(21)
    return reply


def notes(reply):
    trace = SimpleNamespace(output_tokens=np.array([21]))
    return " ".join(reply_notes(Traffic(trace, [0], [0], [reply], 0, 0, 0, [], None)))


STEPS, LAST = [chunk(0.05)] * 19, chunk(0.05, finish="length")
FIVES = [chunk(0.3), *[chunk(0.25, " w" * 5)] * 3]


def textless(**told):
    """21 tokens with no text, between chunks that hold none."""
    pauses_s = [0.02, 0.28, *[0.05] * 20, 1.0]
    return [
        chunk(pause_s, "", "length" if n == 22 else None, **{key: of(n) for key, of in told.items()})
        for n, pause_s in enumerate(pauses_s)
    ]


STREAMS = {
    "plain": [chunk(0.3), *STEPS, LAST, usage(21)],
    "empty first chunk": [chunk(0.02, ""), chunk(0.28), *STEPS, LAST, usage(21)],
    "late finish chunk": [chunk(0.3), *STEPS, chunk(0.05), chunk(1, "", "length"), usage(21)],
    "late finish chunk with the only count": [*FIVES, chunk(0.25, " w" * 5), chunk(1, "", "length", 21)],
    "counts of 0 until the end": [*(chunk(s, count=0) for s in (0.3, 1)), chunk(1, "", "length", 21)],
    "no text, but counts": textless(count=lambda n: min(n, 21)),
    "no text, but ids": textless(ids=lambda n: [7] * (0 < n < 22)),
    "no text, and one count": [chunk(0.3, ""), *[chunk(0.05, "")] * 19, chunk(0.05, "", "length", 21)],
    "part of a character first": [chunk(0.3, "", count=1), chunk(1, "é" * 10, "length", 21)],
}


@pytest.mark.parametrize("name", STREAMS)
def test_only_tokens_are_timed(name):
    reply = read(STREAMS[name])
    tpot_s = (reply.last_token_s - reply.first_token_s) / 20
    assert (reply.output_tokens, reply.first_token_s, tpot_s) == pytest.approx((21, 0.3, 0.05))
    assert notes(reply) == ""


@pytest.mark.parametrize(("finish", "tokens"), [("length", 21), ("stop", 5)])
def test_tokens_that_the_server_did_not_count_get_a_warning(finish, tokens):
    reply = read([*FIVES, chunk(0.25, " w" * 5, finish)])
    assert reply.output_tokens == tokens
    assert "did not count the tokens of 1" in notes(reply)


@pytest.mark.parametrize("events", [[chunk(0.05, "", "stop"), usage(0)], [chunk(0.05, "", "length")]])
def test_an_empty_chunk_alone_is_no_token(events):
    assert read(events).output_tokens == 0


def test_a_reply_in_one_chunk_gets_a_warning():
    assert "came in one chunk" in notes(read([chunk(1.3, " w" * 21, "length"), usage(21)]))
