"""Closed loops, waits and instance types, worked out by hand. A step takes 1 ms a token, and holds 100."""

import numpy as np
import pytest
from msgspec.structs import replace

from cascade.sim.cluster import Cluster, InstanceType, cluster_of
from cascade.sim.engine import Engine
from cascade.sim.log import LogFilter
from cascade.sim.step_time import StepTime
from cascade.sim.workload import Workload
from cascade.simulation import simulate
from cascade.traces.load import Waits
from support.cases import Req, make_config, make_slos, make_system, make_trace, outcomes, run_case


def workload(requests, **fields):
    trace = make_trace(requests)
    return Workload(trace, make_slos(requests), trace.arrival_s)._replace(**fields)


def one_instance():
    return cluster_of(make_config(), make_system(make_config()))


def two_types(router="cache_aware", **memory):
    """Instance 0 holds 200 tokens of context. Instance 1 holds more, but has smaller steps at half the speed."""
    small, large = make_config(memory=memory), make_config(engine={"token_budget": 50}, memory=memory)
    slow = StepTime(source="assumed", knots_tokens=(0, 1000), base_ms=(0.0, 2000.0))
    systems = make_system(small, context_tokens=200), make_system(large, step_time=slow, kv_bytes_per_token=7)
    types = [InstanceType(s, c.engine, c.memory, 1) for s, c in zip(systems, (small, large), strict=True)]
    return Cluster(types, small.policy, replace(small.cluster, router=router))


def test_a_closed_loop_sends_the_next_request_when_any_one_ends():
    # ms   0-100: both prompts.            100-102: two decodes, and request 1 ends.
    # 102-133: a decode and prompt 2.      133-135: two decodes, and request 2 ends.
    # 135-156: a decode and prompt 3, and requests 0 and 3 end. The trace's own times are not used.
    requests = [Req(0, 60, 5), Req(7, 40, 2), Req(8, 30, 2), Req(9, 20, 1)]
    config = make_config(load={"concurrency": 2})
    result = simulate(config, make_system(config), make_trace(requests), make_slos(requests))
    in_ms = (1e3 * result.requests[["arrival_s", "ttft_s", "e2e_s"]]).round(9)
    assert in_ms.to_numpy().tolist() == [[0, 100, 156], [0, 100, 102], [102, 31, 33], [135, 21, 21]]
    expected = {
        "ttft_mean_s": 0.063,
        "tpot_mean_s": (0.014 + 0.002 + 0.002) / 3,
        "e2e_mean_s": 0.078,
        "throughput_tok_s": 10 / 0.156,
        "goodput_tok_s": 10 / 0.156,
        "concurrency": 2,
    }
    assert {key: result.summary[key] for key in expected} == pytest.approx(expected, rel=1e-12)
    steps = result.steps.assign(end_ms=(1e3 * result.steps.end_s).round(9))
    assert steps[
        ["end_ms", "decodes", "prefill_tokens", "context_tokens", "running"]
    ].to_numpy().tolist() == [
        [100, 0, 100, 0, 2],
        [102, 2, 0, 100, 2],
        [133, 1, 30, 61, 2],
        [135, 2, 0, 92, 2],
        [156, 1, 20, 63, 2],
    ]


def test_a_rejected_request_frees_its_place_once_it_has_arrived():
    requests = [Req(0, 50), Req(0, 10**6), Req(0, 50)]
    ours, _ = run_case(requests, system={"request_overhead_s": 0.01}, load={"concurrency": 1})
    assert (ours.sent_ms.tolist(), ours.ttft_ms[2]) == ([0, 60, 70], 60)


def test_a_rate_and_a_concurrency_both_hold_a_request_back():
    steady = {"rate_rps": 10, "burstiness": 1e12, "concurrency": 1}
    ours, _ = run_case([Req(0, 50), Req(0, 170), Req(0, 10), Req(0, 10)], load=steady)
    assert ours.sent_ms.tolist() == pytest.approx([0, 100, 270, 300], abs=0.01)


def test_a_request_waits_for_the_last_of_those_that_it_names():
    # 1 and 2 fork from 0, and 3 joins them.
    requests = [Req(0, 10), Req(0, 20), Req(0, 30), Req(0, 40, slo_s=0.5)]
    waits = Waits(request=[1, 2, 3, 3], earlier=[0, 0, 1, 2], delay_s=[0, 0.1, 0.2, 0])
    ours = outcomes(Engine(one_instance(), workload(requests, waits=waits)).run())
    assert (ours.sent_ms.tolist(), ours.finish_ms.tolist()) == ([0, 10, 110, 230], [10, 30, 140, 270])
    assert ours.deadline_s[3] == pytest.approx(0.73)


def test_a_request_that_the_caller_sends_cannot_be_in_a_closed_loop():
    with pytest.raises(ValueError, match="caller sends"):
        Engine(one_instance(), workload([Req(0, 10)] * 2, send_s=np.full(2, np.inf), concurrency=1))


def test_requests_cannot_wait_for_each_other():
    with pytest.raises(ValueError, match="earlier row"):
        Engine(one_instance(), workload([Req(0, 10)] * 2, waits=Waits([0, 1], [1, 0], [0, 0])))


@pytest.mark.parametrize("router", ["cache_aware", "round_robin"])
def test_each_instance_has_the_limits_and_the_speed_of_its_type(router):
    engine = Engine(
        two_types(router), workload([Req(0, 100), Req(0, 100), Req(1, 300)]), LogFilter([1])
    ).run()
    ours = outcomes(engine)
    assert (ours.instance.tolist(), ours.ttft_ms.tolist()) == ([0, 1, 1], [100, 200, 600])
    assert engine.log().steps["prefill_tokens"].tolist() == [50, 50, 0, *[50] * 6, 0]


def test_types_with_other_blocks_cannot_share_a_pool():
    with pytest.raises(ValueError, match="share a pool"):
        Engine(two_types(dram_gb=1), workload([Req(0, 100)]))


def test_a_caller_can_place_requests_and_react_to_their_replies():
    engine = Engine(
        two_types(), workload([Req(0, 40, 11), Req(0, 40), Req(0, 300)], send_s=np.full(3, np.inf))
    )
    engine.add_request(0, instance=0, deadline_s=1, reply_delay_s=0.005)
    assert list(engine.replies(until_s=0.0455)) == []
    assert (engine.load(0), engine.cached_tokens(0, 0)) == ((0, 0, 1, 45), 32)
    heard = []
    for r in engine.replies():
        heard.append((r, round(1e3 * engine.now_s, 6)))
        if r == 0:
            engine.add_request(1, instance=1, deadline_s=1)
    assert heard == [(0, 55), (1, 135)]
    with pytest.raises(ValueError, match="sent already"):
        engine.add_request(1, instance=0, deadline_s=1)
    with pytest.raises(ValueError, match="too long"):
        engine.add_request(2, instance=0, deadline_s=1)


def test_a_log_longer_than_its_buffer_is_whole():
    config = make_config(memory={"hbm_tokens": 10**6})
    requests = [Req(0, 1, 70_000)]
    steps = simulate(config, make_system(config), make_trace(requests), make_slos(requests)).steps
    assert steps.context_tokens.tolist() == list(range(70_000))
