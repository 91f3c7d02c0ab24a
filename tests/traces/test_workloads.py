import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cascade.config.schema import TraceConfig
from cascade.errors import InputError
from cascade.files import sha256
from cascade.traces.catalogue import BAILIAN_FILES, CLASSES
from cascade.traces.stats import TABLE_II, describe
from cascade.traces.workloads import WORKLOADS, is_available, source_files

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"


def config(name):
    return TraceConfig(
        name=name, path=None, block_tokens=None, heavy_recipe="table", fraction=1.0, sessions=True
    )


def bailian_rows(tokens):
    row = {"parent_chat_id": -1, "input_length": tokens, "output_length": 2, "hash_ids": [0, 1]}
    return [row | {"chat_id": index, "timestamp": index} for index in range(2)]


@pytest.mark.parametrize("name", WORKLOADS[4:])
def test_mixes_have_the_rows_of_table_ii(load, name):
    trace = load(name)
    row = describe(trace)
    assert (trace.name, trace.classes, trace.synthetic) == (name, CLASSES, True)
    assert len(trace) == TABLE_II[name]["requests"]
    assert {key: row[key] for key in TABLE_II[name]} == pytest.approx(TABLE_II[name], rel=0.15)
    assert (np.diff(trace.arrival_s) >= 0).all()
    starts, nodes = trace.tree.paths()
    assert (np.add.reduceat(trace.tree.blocks[nodes], starts[:-1]) == trace.input_tokens // 16).all()


@pytest.mark.parametrize(
    ("name", "recipe", "counts"),
    [
        ("tool_agent_heavy", "table", [2153, 69_120, 2151, 541]),
        ("uniform", "table", [10_481, 10_481, 10_480, 10_481]),
        ("chatbot_heavy", "text", [27_195, 9065, 9065, 9065]),
        ("reasoning_heavy", "text", [3604, 3604, 3604, 10_812]),
    ],
)
def test_requests_by_class(load, name, recipe, counts):
    assert np.bincount(load(name, heavy_recipe=recipe).class_id).tolist() == counts


def test_mixes_keep_conversations_whole(load):
    def conversations(trace):
        turns = {}
        for request in np.flatnonzero(trace.class_id == trace.classes.index("coder")):
            turns.setdefault(trace.conversation[request], []).append(trace.arrival_s[request])
        return set(map(tuple, turns.values()))

    assert conversations(load("reasoning_heavy")) < conversations(load("coder"))


def test_fraction_keeps_the_first_part_of_the_duration(load):
    whole, part = load("reasoning"), load("reasoning", fraction=0.25)
    assert part.arrival_s.tolist() == whole.arrival_s[whole.arrival_s <= whole.arrival_s[-1] / 4].tolist()
    assert part.tree.paths()[1].max() + 1 == len(part.tree.parent) < len(whole.tree.parent) / 2
    assert len(load("reasoning", fraction=1e-12)) == 1


def test_files_replace_the_stand_in_class_by_class(load, write, monkeypatch, tmp_path):
    assert source_files(config("mixed")) == []
    for file in BAILIAN_FILES.values():
        write(bailian_rows(32), f"elsewhere/{file.name}")
    local = write(bailian_rows(20), f"data/traces/{BAILIAN_FILES['tool_agent'].name}")
    partly = load("mixed", fraction=0.01)
    assert (partly.synthetic, partly.checksums) == (True, {local.name: sha256(local)})
    assert (partly.class_id == 1).sum() == 2

    monkeypatch.setenv("CASCADE_TRACES", str(tmp_path / "elsewhere"))
    trace = load("mixed")
    assert not trace.synthetic
    assert trace.input_tokens.tolist() == [32, 20, 32, 32] * 2
    assert trace.tree.leaf.tolist() == [0, 1, 2, 3] * 2  # equal ids in two files are different blocks
    assert sum("checksum is not that of the published file" in note for note in trace.notes) == 4
    assert source_files(config("tool_agent")) == [Path("data/traces", local.name)]
    assert all(len(load(name)) for name in WORKLOADS)


def test_azure_needs_both_files_and_has_one_clock(load, write):
    write(AZURE + "2024-03-05 10:00:02,10,1\n", "data/traces/AzureLLMInferenceTrace_conv.csv")
    assert [is_available(name) for name in ("azure", "mooncake", "mixed", "other")] == [
        False,
        False,
        True,
        False,
    ]
    with pytest.raises(InputError, match=r"AzureLLMInferenceTrace_code\.csv .* run `cascade fetch`"):
        load("azure")
    write(AZURE + "2024-03-05 10:00:00.5,20,1\n", "data/traces/AzureLLMInferenceTrace_code.csv")
    trace = load("azure")
    assert is_available("azure")
    assert (trace.arrival_s.tolist(), trace.class_id.tolist()) == ([0, 1.5], [1, 0])
    assert trace.classes == ("conversation", "code")


def test_an_unknown_name_lists_the_known(load):
    with pytest.raises(InputError, match="no trace 'other'; choose from chatbot, tool_agent"):
        load("other")


def test_the_cache_follows_contents_and_survives_damage(load, write, monkeypatch, tmp_path):
    cache = tmp_path / "own_cache"
    monkeypatch.setenv("CASCADE_CACHE", str(cache))
    assert load(path=write(bailian_rows(32))).input_tokens[0] == 32
    (entry,) = cache.rglob("*.npz")
    intact = entry.read_bytes()
    entry.write_bytes(intact[:100])
    assert load(path=write(bailian_rows(32))).input_tokens[0] == 32
    assert entry.read_bytes() == intact
    assert load(path=write(bailian_rows(31))).input_tokens[0] == 31
    shutil.rmtree(cache)
    cache.write_text("a file, so that nothing can be kept")
    assert load(path=write(bailian_rows(30))).input_tokens[0] == 30


def test_a_warm_load_imports_nothing_heavy(load):
    load("reasoning")
    script = f"""
import sys
from cascade.config.schema import TraceColumns, TraceConfig
from cascade.traces.workloads import load_workload
load_workload({config("reasoning")!r}, 0)
print(sorted(sys.modules.keys() & {{"numba", "pandas", "pooch", "scipy", "pyarrow", "tqdm", "cascade.traces.standin"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("name", "totals", "ideal_hit"),
    [("mooncake", (12_031, 144_793_823, 4_122_048), 0.3736), ("azure", (28_185, 40_421_844, 4_334_561), 0)],
)
def test_the_real_traces(load, real_traces, name, totals, ideal_hit):
    trace = load(name)
    row = describe(trace)
    assert (row["requests"], row["input_tokens"], row["output_tokens"]) == totals
    assert row["ideal_hit"] == pytest.approx(ideal_hit, abs=0.00005)
    assert not trace.synthetic
    assert not any("checksum" in note for note in trace.notes)
