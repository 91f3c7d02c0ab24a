import numpy as np
import pytest

from cascade.resolve import resolve, to_config
from cascade.results.causes import CAUSES, MET, cause_ids, count_by_largest_cause
from cascade.results.metrics import jain, length_bins
from cascade.results.percentiles import percentiles
from cascade.results.slo import class_slos
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from support.cases import Req, make_config, make_system, make_trace


def summary_of(requests, **sections):
    config = make_config(**sections)
    return simulate(config, make_system(config), make_trace(requests))


def test_eq1():
    assert jain([0.5] * 6) == 1
    assert jain([1, 0, 0, 0]) == 0.25
    assert jain([1, 0.5]) == 0.9
    assert jain([0, 0]) is None


def test_length_bins_follow_the_percentiles():
    assert np.bincount(length_bins(np.arange(1, 1001))).tolist() == [500, 250, 150, 50, 40, 10]


def test_a_summary_worked_out_by_hand():
    trace = [Req(0, 50, 11), Req(1, 200, 5), Req(2, 10**6), Req(4, 50, 1)]
    result = summary_of(trace, slo={"ttft_s": 0.1, "tpot_s": 0.002})
    summary, requests = result.summary, result.requests
    assert [summary[key] for key in ("requests", "completed", "rejected", "violation_rate")] == [4, 3, 1, 0.5]
    assert summary["goodput_tok_s"] == (11 + 1) / 4
    assert summary["attainment_by_length"] == {"p0-50": 1, "p50-75": 0, "p99+": 0}
    assert (summary["jain_length"], summary["worst_bin_attainment"]) == (1 / 3, 0)
    assert requests.status.tolist() == ["completed", "completed", "rejected", "completed"]
    assert requests.cause.fillna("").tolist() == ["", "intrinsic", "rejected", ""]
    np.testing.assert_allclose(requests.tpot_s, [0.001, 0.001, np.nan, np.nan])
    np.testing.assert_allclose(requests.e2e_s, [0.06, 0.204, np.nan, 0.05])


def test_a_slow_decode_is_a_tpot_violation():
    requests = summary_of([Req(0, 10, 2), Req(0.001, 99)], slo={"ttft_s": 1, "tpot_s": 0.05}).requests
    assert requests.cause.fillna("").tolist() == ["tpot", ""]


def test_figures_that_are_undefined_are_none():
    summary = summary_of([Req(0, 10**6)]).summary
    assert [summary[key] for key in ("goodput_tok_s", "jain_length", "ttft_p99_s")] == [None] * 3
    assert summary["violation_rate"] == 1


def test_speedup_divides_arrival_times():
    result = summary_of([Req(0, 10), Req(8, 10)], load={"speedup": 4})
    assert (result.requests.arrival_s.tolist(), result.summary["goodput_tok_s"]) == ([0, 2], 1)


@pytest.mark.parametrize(
    ("queue_s", "restore_s", "preemption_s", "cause"),
    [
        (0.1, 0.1, 0.1, None),
        (2, 0.1, 0, "queueing"),
        (0.1, 2, 0, "restore"),
        (0, 0.1, 2, "preemption"),
        (2, 2, 0, "compound"),  # neither alone would do
        (0.4, 0.4, 0, "compound"),  # either alone would do
    ],
)
def test_the_cause_is_the_one_overhead_whose_removal_meets_the_slo(queue_s, restore_s, preemption_s, cause):
    ttft_s = 0.5 + queue_s + restore_s + preemption_s
    row = {"queue_s": queue_s, "restore_s": restore_s, "preemption_s": preemption_s, "ttft_s": ttft_s}
    row |= {"ttft_slo_s": 1, "idle_ttft_s": 0.5, "rejected": False, "met_slo": ttft_s <= 1}
    ids = cause_ids({key: np.array([value]) for key, value in row.items()})
    assert ids.tolist() == [CAUSES.index(cause) if cause else MET]


def test_the_largest_cause_leaves_nothing_compound():
    causes = ["compound", "compound", "queueing", "intrinsic", "tpot", "rejected"]
    requests = {
        "cause_id": np.array([*map(CAUSES.index, causes), MET]),
        "queue_s": np.array([9, 2, 3, 0, 1, np.nan, 1]),
        "restore_s": np.array([2, 3, 0, 0, 0, np.nan, 0]),
        "preemption_s": np.array([0, 0, 0, 0, 0, np.nan, 0]),
        "prefill_s": np.array([1, 1, 1, 5, 0, np.nan, 0]),
    }
    expected = {"queueing": 2, "restore": 1, "preemption": 0, "prefill": 1, "tpot": 1, "rejected": 1}
    assert count_by_largest_cause(requests) == expected


def test_slos_are_derived_by_the_papers_rule():
    config = make_config()
    trace = make_trace([Req(i, 100 * i, 5) for i in range(1, 12)])
    assert class_slos(config, make_system(config), trace) == [pytest.approx((10 * 1.0, 5 * 0.001))]


@pytest.mark.parametrize(
    ("overrides", "published"), [([], True), (["hardware=b200"], False), (["model.tensor_parallel=8"], False)]
)
def test_table_iii_applies_only_to_the_papers_setup(overrides, published):
    config = to_config(resolve("config", ["trace=reasoning", *overrides]))
    trace = load_workload(config.trace, 0)
    assert (class_slos(config, make_system(config), trace) == [(4.23, 0.05)]) == published


@pytest.mark.parametrize("size", [1, 2, 3, 10, 101, 9973])
def test_percentiles_are_numpys_to_the_last_bit(size):
    rng, ranks = np.random.default_rng(size), [0, 50, 75, 90, 95, 99, 100]
    for values in (rng.lognormal(size=size), rng.integers(10**6, size=size)):
        assert percentiles(values, ranks).tolist() == np.percentile(values, ranks).tolist()
