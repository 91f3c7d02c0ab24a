"""The readers of benchmarks' results, on small files of each tool's layout."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.resolve import default_config, resolve, to_config
from cascade.traces import limits
from cascade.traces.synthetic import synthetic_trace
from profiling.benchmarks.checks import checked_points
from profiling.benchmarks.files import read_results
from profiling.benchmarks.run import EVEN_GAPS, Workload
from support.runs import ROOT

OWN_TIMES = LoadConfig(1.0)
HEADER = "concurrency,input_tokens,output_tokens,ttft_mean_ms,tpot_mean_ms"


def write(name, *records):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(each if isinstance(each, str) else json.dumps(each) for each in records))
    return name


def read(name, **workload):
    """The points, and all the notes as one text."""
    points, notes = checked_points(read_results(Path(name), Workload(**workload)), default_config())
    return points, "\n".join(notes)


def means(point):
    return pytest.approx((point.ttft_mean_s, point.tpot_mean_s), nan_ok=True)


def shared_tokens(trace):
    """For each request, the tokens that its prompt shares with an earlier one."""
    starts, nodes = trace.tree.paths()
    paths = np.split(nodes, starts[1:-1])
    return [
        16 * sum(trace.tree.blocks[n] for n in path if n in nodes[:start])
        for path, start in zip(paths, starts, strict=False)
    ]


def vllm(**changes):
    totals = {"num_prompts": 40, "completed": 40, "total_input_tokens": 36_000, "total_output_tokens": 4000}
    load = {"request_rate": "inf", "burstiness": 1.0, "max_concurrency": 4}
    return {
        "model_id": "Qwen/Qwen2.5-72B",
        **totals,
        **load,
        "mean_ttft_ms": 90.0,
        "mean_tpot_ms": 12.0,
    } | changes


DETAIL = {
    "num_prompts": 4,
    "completed": 3,
    "input_lens": [300, 100, 200, 400],
    "output_lens": [5, 3, 0, 1],
    "ttfts": [0.3, 0.1, 0.0, 0.2],
    "itls": [[0.04, 0.04], [0.01, 0.01], [], []],  # the first has two tokens to a chunk
    "start_times": [501.5, 500.0, 502.0, 504.0],
}


@pytest.mark.parametrize(
    ("changes", "load"),
    [
        ({}, LoadConfig(1.0, 4)),
        ({"max_concurrency": None}, LoadConfig(1.0, 40)),
        ({"max_concurrency": None, "request_rate": 2.5, "burstiness": 0.5}, LoadConfig(1.0, None, 2.5, 0.5)),
        ({"request_rate": 2.5, "burstiness": math.inf}, LoadConfig(1.0, 4, 2.5, EVEN_GAPS)),
    ],
)
def test_vllms_totals_give_its_load_and_mean_lengths(changes, load):
    (point,), notes = read(write("r.json", "# our run", vllm(**changes)))
    assert (point.load, means(point)) == (load, (0.09, 0.012))
    assert (point.trace.input_tokens.tolist(), set(point.trace.output_tokens)) == ([900] * 40, {100})
    assert "--save-detailed" in notes
    assert "model simulated" not in notes


def test_the_users_spread_and_prefix_fill_in_what_totals_leave_unsaid():
    record = vllm(completed=400, total_input_tokens=360_000, total_output_tokens=40_000)
    (point,), _ = read(write("r.json", record), length_range=0.8, shared_prefix_tokens=64, prefix_groups=3)
    inputs = point.trace.input_tokens
    assert 800 <= inputs.min() < 810
    assert 990 < inputs.max() <= 1000
    assert sorted(shared_tokens(point.trace)) == [0] * 3 + [64] * 397


def test_vllms_detail_gives_its_own_requests_and_times():
    (point,), notes = read(write("r.json", vllm(**DETAIL, request_rate=1.0, max_concurrency=None)))
    assert (point.load, point.trace.arrival_s.tolist()) == (OWN_TIMES, [0, 1.5, 4])
    assert (point.trace.input_tokens.tolist(), point.trace.output_tokens.tolist()) == (
        [100, 300, 400],
        [3, 5, 1],
    )
    assert means(point) == (0.2, 0.015)
    assert "1 of 4 requests failed" in notes


def test_detail_with_no_send_times_keeps_the_stated_load():
    detail = {key: value for key, value in DETAIL.items() if key != "start_times"}
    (point,), _ = read(write("r.json", vllm(**detail, request_rate=3.0, max_concurrency=None)))
    assert (point.load.rate_rps, point.trace.input_tokens.tolist()) == (3, [300, 100, 400])


def test_appended_results_are_a_point_each_and_those_that_give_none_are_named():
    records = [
        vllm(),
        vllm(completed=0),
        vllm(ramp_up_strategy="linear"),
        vllm(mean_ttft_ms=0, mean_tpot_ms=0),
    ]
    points, notes = read(write("r.json", *records, vllm(max_concurrency=8, mean_tpot_ms=0, max_num_seqs=32)))
    assert [(point.name, means(point)) for point in points] == [
        ("r.json#1", (0.09, 0.012)),
        ("r.json#5", (0.09, math.nan)),
    ]
    for words in (
        "#2: no request succeeded",
        "#3: its rate ramps up",
        "#4: it has no mean",
        "#5: the server had engine.max_seqs=32",
    ):
        assert words in notes


def aiperf_request(sent_s, end_s, inputs=100, error=None, **metadata):
    ns = {
        "request_start_ns": 17 * 10**17 + int(sent_s * 1e9),
        "request_end_ns": 17 * 10**17 + int(end_s * 1e9),
    }
    metrics = {
        "input_sequence_length": {"value": inputs, "unit": "tokens"},
        "output_sequence_length": {"value": 21, "unit": "tokens"},
        "time_to_first_token": {"value": 200.0, "unit": "ms"},
        "inter_token_latency": {"value": 40.0, "unit": "ms"},
    }
    return {
        "metadata": ns | {"benchmark_phase": "profiling"} | metadata,
        "metrics": {} if error else metrics,
        "error": error,
    }


def aiperf_summary(config):
    return {
        "request_count": {"unit": "requests", "avg": 500.0},
        "input_sequence_length": {"unit": "tokens", "avg": 1000.0, "std": 100.0},
        "output_sequence_length": {"unit": "tokens", "avg": 50.0, "std": 0.0},
        "time_to_first_token": {"unit": "ms", "avg": 80.0},
        "inter_token_latency": {"unit": "ms", "avg": 9.0},
        "input_config": config,
    }


@pytest.mark.parametrize(
    "config",
    [
        {
            "endpoint": {"model_names": ["other"]},
            "loadgen": {"request_rate": 3.0, "arrival_pattern": "gamma", "arrival_smoothness": 2.0},
            "input": {"prompt": {"prefix_prompt": {"pool_size": 2, "length": 160}}},
        },
        {
            "models": {"items": [{"name": "other"}]},
            "phases": [
                {"name": "warmup", "type": "concurrency", "concurrency": 2, "exclude_from_results": True},
                {"name": "profiling", "type": "gamma", "rate": 3.0, "smoothness": 2.0},
            ],
            "datasets": [{"prefix_prompts": {"pool_size": 2, "length": 160}}],
        },
    ],
)
def test_aiperfs_summary_in_its_old_and_new_layouts(config):
    (point,), notes = read(write("profile_export_aiperf.json", aiperf_summary(config)))
    assert (point.load, means(point)) == (LoadConfig(1.0, None, 3.0, 2.0), (0.08, 0.009))
    assert (point.trace.input_tokens.mean(), point.trace.input_tokens.std()) == pytest.approx(
        (1000, 100), rel=0.05
    )
    assert sorted(shared_tokens(point.trace)) == [0] * 2 + [160] * 498
    assert "The results are of other, but the model simulated is qwen25_72b" in notes


@pytest.mark.parametrize("given", ["run", "run/profile_export.jsonl", "run/profile_export_aiperf.json"])
def test_aiperfs_two_files_are_one_point_without_its_warm_up_and_with_its_repeated_prompts(given):
    write("run/profile_export_aiperf.json", aiperf_summary({"loadgen": {"concurrency": 3}}))
    write("run/phases/warmup/profile_export_aiperf.json", aiperf_summary({"loadgen": {"concurrency": 3}}))
    write(
        "run/profile_export.jsonl",
        aiperf_request(0, 1, benchmark_phase="warmup"),
        aiperf_request(3, 4, 100, conversation_id="a"),
        aiperf_request(2, 3, 100, conversation_id="a"),
        aiperf_request(4, 5, 200, conversation_id="b"),
        aiperf_request(5, 6, error={"code": 500}),
    )
    (point,), notes = read(given)
    assert (point.load, means(point)) == (LoadConfig(1.0, 3), (0.2, 0.04))
    assert shared_tokens(point.trace) == [0, 96, 0]
    assert "1 of 4 requests failed" in notes
    assert "the warm-up is left out" in notes


def test_a_later_turn_opens_with_the_prompt_before_and_keeps_its_time():
    write("profile_export_aiperf.json", aiperf_summary({"loadgen": {"concurrency": 1}}))
    turns = [
        aiperf_request(5 * n, 5 * n + 1, 100 * (n + 1), conversation_id="a", turn_index=n) for n in range(3)
    ]
    (point,), _ = read(write("profile_export.jsonl", *turns))
    assert (point.load, shared_tokens(point.trace)) == (OWN_TIMES, [0, 96, 192])


@pytest.mark.parametrize(
    ("sent_s", "clients"),
    [
        ([1.002 * (n // 3) for n in range(30)], 3),
        ([n / 3 + n / 1000 for n in range(30)], None),
        ([0] * 30, None),
    ],
    ids=["closed loop", "constant rate", "all at once"],
)
def test_a_closed_loop_is_told_from_its_send_times(sent_s, clients):
    (point,), _ = read(write("requests.jsonl", *(aiperf_request(each, each + 1) for each in sent_s)))
    assert point.load == LoadConfig(1.0, clients)


@pytest.mark.parametrize(("gap_s", "load"), [(0.501, LoadConfig(1.0, 2, 9.0)), (0.9, OWN_TIMES)])
def test_a_rate_with_a_cap_stays_so_only_where_the_cap_held_requests_back(gap_s, load):
    write("profile_export_aiperf.json", aiperf_summary({"loadgen": {"concurrency": 2, "request_rate": 9.0}}))
    requests = (aiperf_request(n * gap_s, n * gap_s + 1) for n in range(20))
    assert read(write("profile_export.jsonl", *requests))[0][0].load == load


def guidellm_request(sent_s, outputs=11, start_key="request_start_time"):
    times = {
        "time_to_first_token_ms": 100.0,
        "inter_token_latency_ms": 10.0,
        "time_per_output_token_ms": 18.2,
    }
    return {
        start_key: 1.7e9 + sent_s,
        "prompt_tokens": 256,
        "output_tokens": outputs,
        **(times if outputs else {}),
    }


def guidellm_benchmark(strategy, successful, total=None, **others):
    stats = {
        "prompt_token_count": 256,
        "output_token_count": 11,
        "time_to_first_token_ms": 70,
        "inter_token_latency_ms": 7,
        "time_per_output_token_ms": 13,
    }
    metrics = {name: {"successful": {"mean": mean, "std_dev": 0}} for name, mean in stats.items()}
    totals = {"successful": total or len(successful), **{key: len(value) for key, value in others.items()}}
    return {
        "config": {"strategy": strategy},
        "metrics": metrics | {"request_totals": totals},
        "requests": {"successful": successful, **others},
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"args": {"data": ["prompt_tokens=192,output_tokens=11,prefix_tokens=64"]}},
        {
            "config": {
                "spec": {
                    "data": [
                        {"prefix_tokens": None, "prefix_buckets": [{"prefix_count": 1, "prefix_tokens": 64}]}
                    ]
                }
            }
        },
    ],
)
def test_each_of_guidellms_benchmarks_is_a_point_whose_tpot_leaves_out_the_first_token(settings):
    two = [guidellm_request(0), guidellm_request(2)]
    cut_off = [guidellm_request(3, outputs=4) | {"prompt_tokens": 8}, guidellm_request(4, outputs=None)]
    benchmarks = [
        guidellm_benchmark({"type_": "synchronous"}, two, errored=[{}]),
        guidellm_benchmark(
            {"type_": "constant", "rate": 0.5, "max_concurrency": 512}, two, incomplete=cut_off
        ),
        guidellm_benchmark({"type_": "poisson", "rate": 4.0}, two, total=60),
    ]
    (one, timed, sampled), notes = read(write("benchmarks.json", settings | {"benchmarks": benchmarks}))
    assert (one.load, means(one), shared_tokens(one.trace)) == (LoadConfig(1.0, 1), (0.1, 0.01), [0, 64])
    assert (timed.load, timed.trace.arrival_s.tolist(), timed.trace.output_tokens.tolist()) == (
        OWN_TIMES,
        [0, 2, 3],
        [11, 11, 4],
    )
    assert (sampled.load.rate_rps, len(sampled.trace), means(sampled)) == (4, 60, (0.07, 0.007))
    for words in (
        "#1: 1 of 3 requests failed",
        "#2: requests that its end cut off count",
        "#3: it lists only a sample",
    ):
        assert words in notes


def test_guidellms_warm_up_loads_the_server_but_is_not_scored():
    cold = guidellm_request(0) | {"time_to_first_token_ms": 900.0}
    benchmark = guidellm_benchmark({"type_": "synchronous"}, [guidellm_request(2), cold], total=1)
    benchmark["config"]["warmup"] = {"percent": 0.2, "value": None}
    benchmark["scheduler_metrics"] = {"measure_start_time": 1.7e9 + 1}
    (point,), _ = read(write("benchmarks.json", {"benchmarks": [benchmark]}))
    assert (len(point.trace), point.warmup_requests, means(point)) == (2, 1, (0.1, 0.01))


def test_requests_that_the_simulated_model_cannot_hold_are_named():
    assert "requests over model.context_tokens" in read(write("p.csv", HEADER, "1,9000000,8,90,12"))[1]


def test_guidellms_older_layout():
    benchmark = {
        "args": {"strategy": {"type_": "concurrent", "streams": 2}, "warmup_number": 5},
        "worker": {"backend_model": "other"},
        "metrics": {},
        "request_totals": {"successful": 2, "errored": 0, "incomplete": 0},
        "requests": {"successful": [guidellm_request(n, start_key="start_time") for n in range(2)]},
    }
    (point,), notes = read(write("benchmarks.json", {"benchmarks": [benchmark]}))
    assert (point.load, means(point)) == (LoadConfig(1.0, 2), (0.1, 0.01))
    assert "leave out a warm-up" in notes
    assert "results are of other" in notes


def test_a_replay_that_stored_no_trace_gives_the_means_of_its_summary():
    folder = ROOT / "data/measurements/smollm2_cpu/runs/high-fcfs"
    (point,), notes = read(folder / "summary.json")
    summary = json.loads((folder / "summary.json").read_text())
    assert (point.name, point.load, len(point.trace)) == ("high-fcfs", OWN_TIMES, summary["completed"])
    assert point.trace.arrival_s[-1] == pytest.approx(summary["span_s"])
    assert f"the server reused {summary['cached_share']:.0%}" in notes


def test_a_row_draws_the_requests_of_trace_synthetic():
    (point,), _ = read(write("p.csv", f"{HEADER},requests,length_range", "4,1024,128,90,12,50,0.8"))
    expected = synthetic_trace(
        to_config(
            resolve("config", ["trace=synthetic", "trace.requests=50", "trace.length_range=0.8"])
        ).trace,
        0,
    )
    assert point.trace.input_tokens.tolist() == expected.input_tokens.tolist()
    assert point.trace.output_tokens.tolist() == expected.output_tokens.tolist()


def test_a_spreadsheets_file_of_points():
    header = "Rate (rps);Input tokens;Output tokens;TTFT mean (s);Mean TPOT (ms);GPU"
    text = "\r\n".join(["Our runs", "", header, "0,5;1 024;128;0,09;12,5;a", "inf;2048;1;1,5;;a", ";;;;;"])
    Path("p.csv").write_bytes(text.encode("utf-16"))
    (slow, burst), notes = read("p.csv")
    assert (slow.name, slow.load.rate_rps, slow.trace.input_tokens[0], means(slow)) == (
        "p.csv:4",
        0.5,
        1024,
        (0.09, 0.0125),
    )
    assert (burst.load, means(burst)) == (LoadConfig(1.0, 1000), (1.5, math.nan))
    assert "Every point: these columns are not read: GPU" in notes
    assert "is taken as 1,000" in notes


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, "4,1024,128,fast,12"], "p.csv:2: ttft_mean_ms 'fast' is not a number"),
        ([HEADER, '4,1024,128,"1,300",12'], "is ambiguous; set trace.decimal_mark"),
        ([HEADER, "2.5,1024,128,90,12"], "p.csv:2: bad value for concurrency"),
        ([HEADER, ",1024,128,90,12"], "no concurrency and no rate_rps"),
        ([HEADER, "4,1024,128,,"], "p.csv:2: it has no mean TTFT"),
        ([HEADER, "4,,128,90,12"], "p.csv:2: .*input_tokens"),
        ([f"{HEADER},max_concurrency", "4,1024,128,90,12,4"], "are both concurrency"),
        ([f"{HEADER},ttft_mean_s", "4,1024,128,90,12,1"], "both in seconds and in milliseconds"),
        ([f"{HEADER},shared_prefix_tokens", "4,1024,128,90,12,2000"], "cannot hold a shared prefix of 2000"),
        (["concurrency,input_tokens,ttft_mean_ms", "4,1024,90"], "needs a column for output_tokens"),
        ([HEADER], "it has no rows"),
        ([f"name,{HEADER}", "a,4,1024,128,90,12", "Total,4,1024,128,90,12"], "p.csv:3: the row Total"),
        ([json.dumps(vllm())[:-9]], "not whole JSON"),
        ([vllm(completed="all")], r"not laid out as its tool writes it: .*\$.completed"),
        (
            [vllm(), vllm(model_id="/models/other", max_concurrency=2)],
            "several models.*Qwen2.5-72B in p.csv#1; other in p.csv#2",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(lines, message):
    with pytest.raises(InputError, match=message):
        read(write("p.csv", *lines))


def test_a_result_may_be_longer_than_a_traces_line_but_not_than_its_file(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 100)
    assert len(read(write("r.json", vllm()))[0]) == 1
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="GB, uncompressed"):
        read(write("r.json", *[vllm()] * 9))


def test_aiperfs_times_may_have_a_point_and_an_infinite_one_is_no_measurement():
    rows = [aiperf_request(n, n + 0.5) for n in range(2)]
    rows[0]["metrics"]["time_to_first_token"]["value"] = math.inf
    rows[1]["metadata"]["request_start_ns"] *= 1.0
    (point,), _ = read(write("requests.jsonl", *rows))
    assert (point.trace.arrival_s.tolist(), means(point)) == ([0, 1], (0.2, 0.04))


def test_in_a_folder_all_that_is_passed_over_is_named():
    write("all/c10.json", vllm(max_concurrency=10))
    write("all/c2.json", vllm(max_concurrency=2))
    write("all/more/again.json", vllm(max_concurrency=2, mean_ttft_ms=91))
    write("all/more/summary.json", [vllm(max_concurrency=2)])
    write("all/server.log", "started")
    write("all/inputs.json", {"data": []})
    shutil.copytree(ROOT / "data/measurements/smollm2_cpu/runs/low-fcfs", "all/sim")
    write("all/sim/manifest.json", {"config": {}})
    points, notes = read("all")
    assert [point.name for point in points] == ["c2.json", "c10.json", "more/again.json"]
    for words in (
        "Passed over inputs.json, server.log: it is no result",
        "Passed over more/summary.json: it is a copy",
        "Passed over sim: it was simulated",
        "c2.json, more/again.json: these repeat one load",
    ):
        assert words in notes
