"""The throughput bound, and the search for a baseline's best token budget."""

import pytest

from analysis.studies.cascade.plus import CompareCapacities
from cascade.planning.bound import throughput_bound_qps
from cascade.planning.search import CapacityRule
from cascade.sim.step_time import StepTime
from support.cases import POLICIES, Req, make_config, make_system, make_trace, run_case

# With 4 slots, a decode costs at least 14 / 4 ms and a prefill token 1 ms.
STEP_TIME = StepTime(
    source="assumed", knots_tokens=(0, 100), base_ms=(10, 110), pair_ms=0.01, kv_token_ms=0.1
)
REQUESTS = [Req(0, 40, 3, ids=(1, 2)), Req(0, 50, 1, ids=(1, 2, 3)), Req(0, 4, 1)]


def bound_qps(requests):
    config = make_config(engine={"max_seqs": 4})
    return throughput_bound_qps(config, make_system(config, step_time=STEP_TIME), make_trace(requests))


def test_the_bound_counts_each_block_once_and_each_decode_in_a_full_batch():
    prefill_ms = (40 + 18 + 4) + 0.01 * (40 * 20 + 18 * 41 + 4 * 2)
    decode_ms = 2 * 3.5 + 0.1 * (40 + 41)
    assert bound_qps(REQUESTS) == pytest.approx(3 / (prefill_ms + decode_ms) * 1e3)


def test_the_bound_follows_prefix_caching_and_a_slow_api_server():
    config, trace = make_config(engine={"prefix_caching": False}), make_trace(REQUESTS)
    assert throughput_bound_qps(config, make_system(config), trace) == pytest.approx(3 / (0.094 + 0.002))
    assert throughput_bound_qps(config, make_system(config, api_request_s=0.1), trace) == pytest.approx(10)


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_passes_the_bound(policy):
    requests = [Req(0, 20 + n, 1 + n % 30, ids=(n % 3,)) for n in range(60)]
    done = run_case(requests, policy, system={"step_time": STEP_TIME}, engine={"max_seqs": 4})[0]
    assert 0.7 < len(requests) / done.finish_s.max() / bound_qps(requests) < 1


@pytest.mark.parametrize("capacities", [(2.0, 3.1, 2.5), (3.1, 2.0), (0.0, 3.1)])
def test_a_tuned_baseline_gets_its_best_option(capacities):
    def prober(capacity):
        return lambda _, speedup: {"worst_bin_attainment": float(speedup <= capacity), "ttft_p99_s": 0}

    rule = CapacityRule(attainment=0.9, ttft_p99_s=60, tolerance=0.01, all_traces=False)
    options = [prober(capacity) for capacity in capacities]
    speedup, winner = CompareCapacities({}, rule, 1.3, output="").best(options, 1, 1.7)
    assert 3.1 / 1.01 <= speedup <= 3.1
    assert winner is options[capacities.index(3.1)]


def test_the_bound_counts_no_prefill_for_a_reused_reply():
    config, trace = make_config(), make_trace([Req(0, 16, 33, ids=(1, 2, 3)), Req(0, 64, ids=(1, 2, 3, 4))])
    assert throughput_bound_qps(config, make_system(config), trace) == pytest.approx(
        2 / (0.016 + 0.032 + 0.016)
    )


@pytest.mark.parametrize(("output_tokens", "busy_ms"), [(11, (100 + 10) / (1 + 2 * 2)), (51, 50)])
def test_the_bound_counts_prefillers_at_their_own_speed_and_for_prompts_only(output_tokens, busy_ms):
    config = make_config(cluster={"prefill_instances": 2})
    twice_as_fast = make_system(config, step_time=StepTime(source="", knots_tokens=(0, 2), base_ms=(0, 1)))
    system, trace = (
        make_system(config)._replace(prefiller=twice_as_fast),
        make_trace([Req(0, 100, output_tokens)]),
    )
    assert throughput_bound_qps(config, system, trace) == pytest.approx(1e3 / busy_ms)
