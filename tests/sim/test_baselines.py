"""What each published scheduler is known for, on cases worked out by hand. A token takes 1 ms."""

from support.cases import Req, run_case


def test_vtc_holds_a_quiet_tenants_ttft_beside_one_that_floods():
    flood = [Req(n / 50, 100, 5, tenant="flood") for n in range(500)]  # five times what the instance can do
    quiet = [Req(2.005 + n, 100, 5, tenant="quiet") for n in range(8)]
    trace = sorted(flood + quiet, key=lambda r: r.arrival_s)
    is_quiet = [r.tenant == "quiet" for r in trace]
    fcfs, vtc = (run_case(trace, name)[0] for name in ("fcfs", "vtc"))
    assert fcfs.ttft_ms[is_quiet].min() > 8000
    assert vtc.ttft_ms[is_quiet].max() <= 400  # the step in flight, a prefill that has started, and its own
    assert vtc.finish_s.max() < 1.01 * fcfs.finish_s.max()

    # A tenant that comes late has saved nothing up: from then on the two share the instance.
    late = run_case(flood + [Req(10, 100, 5, tenant="late")] * 100, "vtc")[0]
    in_window = late.first_token_s.between(10, 20)
    assert abs(in_window[:500].sum() - in_window[500:].sum()) <= 3


def test_qoserve_relegates_for_good_prefers_short_prompts_and_sizes_steps_by_slack():
    # Once a step has shown the throughput, the third cannot make it. The fourth has 1.6 s less for its length.
    trace = [Req(0, 100), Req(1, 2552, slo_s=10), Req(1, 2552, slo_s=2), Req(1, 2352, slo_s=11)]
    requests, _ = run_case(trace, "qoserve")
    assert (requests.tier.tolist(), requests.ttft_ms.tolist()) == ([1, 1, 2, 1], [100, 5104, 7456, 2552])

    # With 700 ms of slack, 1.2 times 512 ms fits and 1.2 times 768 does not. After that the decode has ended.
    requests, instance = run_case([Req(0, 10, 2), Req(0.005, 3000)], "qoserve", tpot_slo_s=0.7)
    assert (requests.finish_ms[0], instance.steps) == (10 + 512, 3)


def test_lars_serves_the_least_slack_for_its_work_in_steps_that_fit_the_tpot_target():
    # The second has more slack, 1.4 s against 0.9, but less for each second of its work until the sixth step.
    requests, _ = run_case([Req(0, 100, slo_s=1), Req(0, 600, slo_s=2)], "lars")
    assert requests.ttft_ms.tolist() == [700, 600]
    # Here the first's falls below the second's 2.33 after five steps, so it overtakes.
    requests, _ = run_case([Req(0, 100, slo_s=0.8), Req(0, 600, slo_s=2)], "lars")
    assert requests.ttft_ms.tolist() == [600, 700]

    requests, _ = run_case([Req(0, 10, 3), Req(0.005, 500)], "lars", tpot_slo_s=0.06)
    assert requests.finish_ms[0] == 10 + 2 * 59


def test_continuum_pins_a_session_across_short_gaps_only():
    def cached_tokens(name, gap_s):
        turns = [Req(n * gap_s, 64 + n, ids=(1, 2, 3, 4), session=0) for n in range(3)]
        others = [Req(gap_s + at_s, 80) for at_s in (0.2, 0.4)]
        requests, _ = run_case([*turns[:2], *others, turns[2]], name, memory={"hbm_tokens": 160})
        return requests.cached_tokens.iloc[-1]

    assert [cached_tokens(*case) for case in (("continuum", 1), ("continuum", 3), ("fcfs", 1))] == [64, 0, 0]

    # Where no session ever comes back, it is FCFS.
    trace = [Req(n / 20, 40 + n, 20) for n in range(20)]
    fcfs, continuum = (run_case(trace, name, memory={"hbm_tokens": 240})[0] for name in ("fcfs", "continuum"))
    assert continuum.finish_ms.equals(fcfs.finish_ms)
