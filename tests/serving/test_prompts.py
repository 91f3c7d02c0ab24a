"""Prompts across passes, and with replies in them. tests/traces/test_scaling.py checks what they share."""

import json

from cascade.live.prompts import Prompts
from support.cases import Req, make_trace

# The first reply fills two more blocks. The second request holds both, and the third only one.
TRACE = make_trace([Req(0, 20, 40, ids=(1, 2, 3)), Req(1, 70, ids=(1, 2, 3, 4)), Req(2, 50, ids=(1, 2, 9))])
REPLY = [7, *range(200_000, 200_039)]


def built(prompts, row):
    return json.loads(bytes(prompts.build(row)))


def test_later_prompts_hold_a_reply_as_far_as_the_trace_shows():
    prompts = Prompts(TRACE, 0)
    first = built(prompts, 0)
    prompts.add_reply(0, REPLY)
    second, third = built(prompts, 1), built(prompts, 2)
    assert (len(second), len(third)) == (70, 50)
    assert (second[:48], third[:32]) == ((first + REPLY)[:48], (first + REPLY)[:32])
    assert not set(second[48:] + third[32:]) & set(REPLY)
    assert [prompts.is_reply_reused(row) for row in range(4)] == [True, False, False, True]


def test_a_reply_that_is_late_or_short_changes_no_block_that_it_cannot_fill():
    prompts, plain = Prompts(TRACE, 0), Prompts(TRACE, 0)
    early = built(prompts, 2)
    prompts.add_reply(0, REPLY[:20])
    assert (built(prompts, 2), built(prompts, 1)) == (early, built(plain, 1))


def test_each_pass_has_blocks_and_replies_of_its_own():
    prompts = Prompts(TRACE, 0)
    prompts.add_reply(0, REPLY)
    longest = [built(prompts, row) for row in range(1, 3000, 3)]
    assert len({tuple(prompt[at : at + 16]) for prompt in longest for at in range(0, 64, 16)}) == 4000
    assert not set(longest[1]) & set(REPLY)
    assert built(prompts, 5)[:32] == longest[1][:32]


def test_a_prompt_may_be_shorter_than_a_block_or_have_no_tail():
    prompts = Prompts(make_trace([Req(0, 1), Req(0, 32)]), 0)
    assert [len(built(prompts, row)) for row in range(2)] == [1, 32]
