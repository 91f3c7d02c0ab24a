"""The rules that size a step by slack, on cases worked out by hand."""

import math
from types import SimpleNamespace

import pytest

from cascade.policy import slack, step_model
from cascade.policy.slack import Prefills
from cascade.policy.step_model import SIZES, Load, StepModel

POLICY = SimpleNamespace(tpot_share=1.0, long_share=0.7, max_tpot_miss_share=0.02)
BACKLOG = Prefills(tokens=100_000, first_tokens=3000, prefix_tokens=0, first_is_long=False)


def load(decodes=24, mixed_ms=0.0, decode_ms=0.0):
    """A step takes 10 ms, and 0.01 ms a token."""
    base_s = tuple(0.01 + 1e-5 * size for size in SIZES)
    return Load(StepModel(base_s, mixed_ms / 1e3, 0.0, 0.0, decode_ms / 1e3), 1.0, 8192, decodes, 0)


def request(estimate_s=1.0, tier=1):
    return SimpleNamespace(
        arrival_s=0.0, deadline_s=10.0, tpot_slo_s=0.05, queued_estimate_s=estimate_s, tier=tier
    )


def test_a_decode_saves_what_its_steps_leave_of_the_target():
    assert slack.decode_slack_s(POLICY, request(), 1.0, 10, 1.2) == pytest.approx(0.3)


@pytest.mark.parametrize(("first_token_s", "start_s"), [(10.1, 10.2), (1.0, 11.6)])
def test_no_step_waits_for_a_decode_that_has_missed(first_token_s, start_s):
    assert slack.decode_slack_s(POLICY, request(), first_token_s, 10, start_s) == math.inf


def test_a_step_takes_no_more_than_a_tenth_of_the_ttft_target():
    assert slack.step_tokens(load(), BACKLOG, math.inf, 10.0, 0.05) == 8192 - 24
    assert slack.step_tokens(load(), BACKLOG, math.inf, 0.5, 0.05) == 3072 - 24


def test_decodes_save_up_for_a_large_step_where_mixing_is_dear():
    dear = load(mixed_ms=30)
    assert slack.step_tokens(dear, BACKLOG, 0.05, 10.0, 0.05) == 0
    assert slack.step_tokens(dear, BACKLOG, 0.13, 10.0, 0.05) == 8192 - 24


def test_a_long_prefill_goes_whole_whatever_the_slack():
    assert slack.step_tokens(load(), BACKLOG._replace(first_is_long=True), -1.0, 10.0, 0.05) == 3000


def test_a_prefill_is_long_sooner_where_decodes_leave_little_slack():
    # Steps of 10 ms leave 40 ms of the target, so 2 s take 2.5 s. Steps of 46 ms leave 4, so they take 25 s.
    assert not slack.is_long(POLICY, request(2.0), load(), 0, 1000)
    assert slack.is_long(POLICY, request(2.0), load(decode_ms=1.5), 0, 1000)


def test_no_prefill_is_long_in_tier_2_or_while_too_many_miss_their_tpot():
    assert slack.is_long(POLICY, request(9.0), load(), 19, 1000)
    assert not slack.is_long(POLICY, request(9.0), load(), 21, 1000)
    assert not slack.is_long(POLICY, request(9.0, tier=2), load(), 0, 1000)


def test_the_error_settles_at_what_steps_take_and_a_stall_moves_it_little():
    error = 1.0
    for _ in range(300):
        error = step_model.corrected_error(error, error * 0.02, 0.03)
    assert error == pytest.approx(1.5)
    assert step_model.corrected_error(1.0, 0.02, 60.0) == 1 + 1 / 16
