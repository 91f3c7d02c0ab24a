import numpy as np
import pytest

from cascade.traces.catalogue import BAILIAN_FILES, CLASSES
from cascade.traces.standin import calibration_trace, standin
from cascade.traces.standin.export import write_bailian, write_mooncake
from cascade.traces.stats import TABLE_II, describe

# Published for the real files: the ideal hit ratio, mean input and output, longest input and first turns.
PUBLISHED = {
    "chatbot": (0.5797, 2331.3, 430.5, 89_286, 23_101),
    "tool_agent": (0.538, 914.5, 91.6, 66_446, 172_800),
    "coder": (0.6646, 5747.7, 808.3, 25_777, 26_406),
    "reasoning": (0.4624, 4762.9, 3650.8, 51_622, 9_612),
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("class_name", CLASSES)
def test_matches_the_published_figures(class_name, seed):
    trace = standin(class_name, seed)
    row, table = describe(trace), TABLE_II[class_name]
    ideal_hit, input_mean, output_mean, input_max, conversations = PUBLISHED[class_name]
    assert trace.synthetic
    assert len(trace) == table["requests"]
    assert {key: row[key] for key in table} == pytest.approx(table, rel=0.01)
    assert row["ideal_hit"] == pytest.approx(ideal_hit, abs=0.03)
    assert trace.input_tokens.mean() == pytest.approx(input_mean, rel=0.03)
    assert trace.output_tokens.mean() == pytest.approx(output_mean, rel=0.03)
    assert trace.input_tokens.max() == input_max
    assert trace.conversation.max() + 1 == pytest.approx(conversations, rel=0.005)
    assert trace.output_tokens.min() >= 1
    assert trace.arrival_s[0] == 0
    assert trace.arrival_s[-1] <= 7200
    assert (np.diff(trace.arrival_s) >= 0).all()


def test_a_turn_holds_the_last_prompt_and_its_reply():
    trace = standin("chatbot", 0)
    order = np.argsort(trace.conversation, kind="stable")
    follows = np.diff(trace.conversation[order]) == 0
    parent, child = order[:-1][follows], order[1:][follows]
    assert (trace.input_tokens[child] > trace.input_tokens[parent] + trace.output_tokens[parent]).all()
    leaf = trace.tree.leaf
    assert ((trace.tree.parent[leaf[child]] == leaf[parent]) | (leaf[child] == leaf[parent])).all()
    gap_s = trace.arrival_s[child] - trace.arrival_s[parent]
    assert np.percentile(gap_s, [50, 90]) == pytest.approx([110.6, 718.7], rel=0.03)


def test_one_system_prompt_stands_out_and_the_rate_drifts():
    trace = standin("tool_agent", 0)
    assert np.bincount(trace.tree.paths()[1]).max() == 24_534
    per_minute = np.histogram(trace.arrival_s, 120)[0]
    assert (per_minute.min(), per_minute.max()) == pytest.approx((966, 1961), rel=0.08)
    assert np.corrcoef(per_minute[:-1], per_minute[1:])[0, 1] > 0.5


def test_the_seed_decides(monkeypatch, tmp_path, assert_same_requests):
    first = standin("reasoning", 3)
    monkeypatch.setenv("CASCADE_CACHE", str(tmp_path / "another"))
    assert_same_requests(standin("reasoning", 3), first)
    assert (standin("reasoning", 4).input_tokens != first.input_tokens).mean() > 0.99


def test_calibration_is_a_thinned_mix_of_its_own():
    trace = calibration_trace(0)
    assert (trace.synthetic, trace.classes) == (True, CLASSES)
    assert np.bincount(trace.class_id).tolist() == [3193, 12_815, 3190, 802]
    assert describe(trace)["span_s"] > 7150
    assert np.isin(trace.arrival_s[trace.class_id == 0], standin("chatbot", 0).arrival_s).mean() < 0.05


def test_written_out_and_read_back_it_is_the_same(load, monkeypatch, tmp_path, assert_same_requests):
    embedded = {name: load(name) for name in ("chatbot", "reasoning", "uniform")}
    for class_name in ("chatbot", "reasoning"):
        write_bailian(standin(class_name, 0), tmp_path / BAILIAN_FILES[class_name].name)
    monkeypatch.setenv("CASCADE_TRACES", str(tmp_path))
    for name, expected in embedded.items():
        trace = load(name)
        assert trace.checksums
        assert trace.synthetic
        assert_same_requests(trace, expected)


def test_mooncakes_format_shares_whole_512_token_prefixes_only(load, write, tmp_path):
    ids = [range(70), [*range(66), 100, 101, 102, 103], [*range(63), 200], range(70)]
    rows = [
        {"time_s": at / 4, "isl": 16 * len(each), "osl": 1, "hash_ids": list(each)}
        for at, each in enumerate(ids)
    ]
    write_mooncake(load(path=write(rows)), tmp_path / "out.jsonl")
    trace = load(path=tmp_path / "out.jsonl")
    assert "Mooncake format, times in milliseconds, 512 tokens to a prefix id" in trace.notes[0]
    assert trace.arrival_s.tolist() == [0, 0.25, 0.5, 0.75]
    assert trace.input_tokens.tolist() == [1120, 1120, 1024, 1120]
    assert (trace.tree.parent.tolist(), trace.tree.blocks.tolist()) == (
        [-1, 0, 1, 1, 0, 1],
        [32, 32, 6, 6, 32, 6],
    )
