import numpy as np
import pytest

from cascade.cli.main import main
from cascade.errors import InputError
from cascade.traces.stats import describe
from cascade.traces.store import load_trace, save_trace

SIZES = {"requests": 600, "input_tokens": 100, "output_tokens": 10}


def test_lengths_are_fixed_and_nothing_is_shared(load):
    trace = load("synthetic", **SIZES)
    assert (len(trace), set(trace.input_tokens), set(trace.output_tokens)) == (600, {100}, {10})
    assert (set(trace.arrival_s), len(set(trace.conversation)), describe(trace)["ideal_hit"]) == ({0}, 600, 0)
    assert (trace.synthetic, trace.label) == (True, "a synthetic workload with fixed lengths")


def test_lengths_are_drawn_from_the_range_by_the_seed(load, assert_same_requests):
    first, again, other = (load("synthetic", seed, length_range=0.8, **SIZES) for seed in (1, 1, 2))
    assert (set(first.input_tokens), set(first.output_tokens)) == (set(range(80, 101)), {8, 9, 10})
    assert_same_requests(first, again)
    assert first.input_tokens.tolist() != other.input_tokens.tolist()


@pytest.mark.parametrize(("prefix", "shared"), [(40, 32), (100, 96)])
def test_each_group_shares_the_full_blocks_of_its_prefix(load, tmp_path, prefix, shared):
    trace = load("synthetic", shared_prefix_tokens=prefix, prefix_groups=3, **SIZES)
    starts, nodes = trace.tree.paths()
    assert np.unique(nodes[starts[:-1]], return_counts=True)[1].tolist() == [200] * 3
    assert (set(trace.input_tokens), describe(trace)["ideal_hit"]) == ({100}, 597 * shared / 60_000)
    save_trace(trace, tmp_path / "saved.npz")
    assert load_trace(tmp_path / "saved.npz").label.endswith("fixed lengths and shared prefixes")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shared_prefix_tokens": 90, "length_range": 0.8}, "allow prompts of 80 tokens"),
        ({"prefix_groups": 2}, "trace.prefix_groups needs trace.shared_prefix_tokens"),
        ({"requests": None}, "trace=synthetic needs trace.requests"),
        ({"output_tokens": 10**9}, "trace.output_tokens=1000000000 is over the limit"),
        ({"fraction": 0.5}, "trace.fraction does not apply to trace=synthetic"),
        ({"path": "mine.csv"}, "trace.path does not apply to trace=synthetic"),
        ({"columns": {"time": "sent"}}, "trace.columns does not apply to trace=synthetic"),
        ({"name": "coder"}, "trace.input_tokens needs trace=synthetic"),
    ],
)
def test_keys_that_contradict_or_do_nothing_are_refused(load, keys, message):
    with pytest.raises(InputError, match=message):
        load(**{"name": "synthetic"} | SIZES | keys)


def test_the_command_says_what_it_is(capsys):
    assert main(["trace", "trace=synthetic", "trace.length_range=0.5"]) == 0
    assert "a synthetic workload with uniformly drawn lengths" in capsys.readouterr().out
