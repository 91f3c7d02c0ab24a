"""Sliding windows and states, in cases worked out by hand. A token's KV is 1 MB, so a block's is 16."""

import pytest

from cascade.sim.engine import Engine
from cascade.sim.kv_size import longest_tokens
from cascade.sim.log import LogFilter
from support.cases import Req, make_config, make_slos, make_system, make_trace, run_case

# With steps of 100 tokens, a prefill holds 10 blocks of this window and a decode holds 3.
HALF = {"window_bytes_per_token": 500_000, "window_tokens": 32}
ALL = HALF | {"window_bytes_per_token": 10**6}


def held_mb(request, system):
    """What a lone request holds in each of its steps."""
    config = make_config(memory={"hbm_tokens": 1600})
    inputs = make_system(config, **system), make_trace([request]), make_slos([request])
    steps = Engine.from_config(config, *inputs, LogFilter([0])).run().log().steps
    return (1600 * steps["hbm_held"][:-1]).round(6).tolist()


def test_a_window_bounds_its_layers_share_of_a_long_request():
    """Its chunks end in blocks 7, 13, 19 and 20, and it decodes in block 21."""
    blocks = [7 + 7, 13 + 10, 19 + 10, 20 + 10, 21 + 3]
    assert held_mb(Req(0, 320, 2), HALF) == [8 * each for each in blocks]


def test_a_short_decode_grows_until_its_window_is_full():
    assert held_mb(Req(0, 16, 65), ALL) == [16] + [32] * 16 + [48] * 48


def test_a_state_is_held_from_the_first_chunk():
    assert held_mb(Req(0, 160, 2), {"state_bytes": 5 * 10**6}) == [16 * 7 + 5, 16 * 10 + 5, 16 * 11 + 5]


@pytest.mark.parametrize(
    ("system", "async_scheduling", "blocks"),
    [
        ({}, False, 20),
        ({"state_bytes": 17 * 10**6}, False, 18),
        (HALF, False, 40 - 10),
        (HALF, True, 40 - 16),  # two steps are in flight
        (HALF | {"window_tokens": 4096}, False, 20),
    ],
)
def test_the_longest_request_fills_hbm_as_a_prefill(system, async_scheduling, blocks):
    sections = {"memory": {"hbm_tokens": 320}, "engine": {"async_scheduling": async_scheduling}}
    requests, _ = run_case([Req(0, 16 * blocks), Req(0, 16 * blocks + 1)], system=system, **sections)
    assert requests.rejected.tolist() == [False, True]
    assert requests.ttft_ms[0] == 16 * blocks


def test_where_every_layer_slides_only_the_context_limits_a_request():
    assert longest_tokens(make_system(make_config(), hbm_tokens=160, **ALL), 100, False) == 10**5
    requests, instance = run_case([Req(0, 5000, 500)], system=ALL, memory={"hbm_tokens": 160})
    assert (requests.finish_ms[0], instance.preemptions) == (5499, 0)


@pytest.mark.parametrize(("system", "at_once"), [({}, 1), (HALF, 2), (ALL, 4)])
def test_a_window_lets_more_requests_run_at_once(system, at_once):
    """Of 21 blocks, a prefill needs 11, 10.5 or 10, and a decode holds 11, 7 or 3."""
    requests, _ = run_case(
        [Req(r, 161, 15) for r in (0, 0.162, 0.163, 0.164, 0.165)], system=system, memory={"hbm_tokens": 336}
    )
    assert (requests.first_token_s < requests.finish_s[0]).sum() == at_once


@pytest.mark.parametrize(("system", "cached_tokens"), [(HALF, 400), (ALL, 320)])
def test_a_cached_prefix_costs_its_full_attention_layers_or_else_all(system, cached_tokens):
    twins = [Req(arrival_s, 401, ids=tuple(range(25))) for arrival_s in (0, 1)]
    requests, _ = run_case(twins, system=system, memory={"hbm_tokens": 320})
    assert requests.cached_tokens[1] == cached_tokens
