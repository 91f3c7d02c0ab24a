import json
from collections import Counter

import pandas as pd
import pytest

from analysis.studies.accuracy.others import other_points
from analysis.studies.accuracy.score import score
from analysis.studies.accuracy.shipped import shipped_points
from analysis.workflow import accuracy
from cascade.errors import InputError

HEADER = (
    "id,source,publisher,model_config,gpu,tp,replicas,router,vllm_version,max_num_batched_tokens,max_num_seqs,"
    "gpu_memory_utilization,rate_rps,arrivals,concurrency,input_tokens,output_tokens,shared_prefix_tokens,"
    "prefix_groups,requests,requests_file,ttft_mean_ms,tpot_mean_ms,flag,"
    "prompts_per_group,ttft_p90_ms,prefill_layout,decode_layout\n"
)
# Invented, like the model.
ROWS = """\
burst,lab,Lab,tiny,h200,1,1,,0.11.0,default,default,default,inf,,,500,20,,,30,,90,4,,,,,
open,lab,Lab,tiny,h200,1,2,k8s service,0.19.0,2048,64,0.8,5,"gamma, shape 50",,500,20,,,30,,20,2,,,,,
recorded,lab,Lab,tiny,h200,1,1,,,,,,1,,,,,,,2,requests.csv,20,2,,,,,
prefixes,lab,Lab,tiny,h200,1,4,precise,,,,,5,,,8000,20,7000,10,20,,15,,,2,20,,
scattered,lab,Lab,tiny,h200,1,4,random,,,,,5,,,8000,20,7000,10,20,,,,,2,90,,
too_long,lab,Lab,tiny,h200,1,1,,,,,,,,2,90000,20,,,4,,900,9,,,,,
apart,lab,Lab,tiny,h200,,,,,,,,,,2,500,20,,,20,,20,2,,,,2 workers,3 x TP1
doubted,lab,Lab,tiny,h200,1,1,,,,,,,,2,500,20,,,20,,20,2,incomplete,,,,
routed,lab,Lab,tiny,h200,1,2,their own,,,,,,,2,500,20,,,20,,20,2,,,,,
"""
TINY = {
    "num_hidden_layers": 4,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}


@pytest.fixture
def others(tmp_path):
    (tmp_path / "models/tiny").mkdir(parents=True)
    (tmp_path / "models/tiny/config.json").write_text(json.dumps(TINY))
    (tmp_path / "requests.csv").write_text("arrival_s,input_tokens,output_tokens\n0,400,9\n1,600,9\n")
    (tmp_path / "points.csv").write_text(HEADER + ROWS)
    return tmp_path / "points.csv"


@pytest.fixture(scope="module")
def shipped():
    left_out = Counter()
    return list(shipped_points(left_out)), left_out


@pytest.fixture(scope="module")
def few(shipped):
    """Six light points each of a dense and an MoE model."""
    light = [
        each
        for each in shipped[0]
        if (each.keys["hardware"], each.keys["model.tensor_parallel"]) == ("h200", 4)
        and len(each.point.trace) <= 80
    ]
    return [
        each
        for model in ("Llama-3.3-70B", "gpt-oss-120b")
        for each in [e for e in light if e.model == model][:6]
    ]


def test_every_shipped_row_of_vllm_is_scored_or_counted_as_left_out(shipped):
    points, left_out = shipped
    assert Counter(each.publisher for each in points) == {"InferenceX": 935, "NVIDIA": 90}
    assert len(points) + left_out.total() == 1345


def test_no_point_is_scored_by_a_fit_that_saw_its_model(few, others):
    published = [*few, *other_points(others, Counter())]

    def errors(slower):
        changed = [
            each._replace(point=each.point._replace(ttft_mean_s=2 * each.point.ttft_mean_s))
            if each.model == slower
            else each
            for each in published
        ]
        points = score(changed, accuracy.configure).points
        simulated = (1 + points["ttft_default"]) * [each.point.ttft_mean_s for each in changed]
        return simulated.groupby(points["model"]).sum().round(9)

    before = errors(None)
    assert (errors("Llama-3.3-70B") != before).to_dict() == {
        "Llama-3.3-70B": False,
        "gpt-oss-120b": True,
        "tiny": True,
    }
    assert (errors("tiny") == before).all()


def test_other_publishers_rows_become_their_servers_and_loads(others):
    left_out = Counter()
    burst, open_loop, recorded, prefixes, _, apart = other_points(others, left_out)
    assert left_out.total() == 3
    assert (burst.point.load.concurrency, burst.keys["engine.async_scheduling"]) == (30, False)
    assert "engine.token_budget" not in burst.keys
    stated = {"engine.token_budget": 2048, "hardware.gpu_memory_utilization": 0.8, "cluster.router": "random"}
    assert open_loop.keys.items() >= (stated | {"engine.async_scheduling": True}).items()
    assert (open_loop.point.load.rate_rps, open_loop.point.load.burstiness) == (5, 50)
    assert recorded.point.trace.input_tokens.tolist() == [400, 600]
    assert (len(prefixes.point.trace), prefixes.point.warmup_requests) == (40, 20)
    assert len(set(prefixes.point.trace.tree.leaf)) == 20
    assert (apart.keys["cluster.prefill_instances"], apart.keys["cluster.instances"]) == (2, 3)

    others.write_text(HEADER.replace("replicas", "copies") + ROWS)
    with pytest.raises(InputError, match=r"points\.csv: .*replicas"):
        list(other_points(others, left_out))


@pytest.mark.parametrize("with_others", [False, True])
def test_the_stage_writes_errors_by_group_and_no_measurement(few, others, with_others, tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "shipped_points", lambda _: few)
    accuracy.write_accuracy(tmp_path / "run", tmp_path / "out", others if with_others else None)
    assert {file.suffix for file in (tmp_path / "out").iterdir()} == {".pdf", ".png", ".csv", ".json"}
    points, table = (
        pd.read_csv(tmp_path / name) for name in ("run/gpu_accuracy_points.csv", "out/gpu_accuracy.csv")
    )
    dense = table.query("group == 'InferenceX, dense' and metric == 'tpot'").set_index("calibration")
    assert dense["points"].to_dict() == {"none": 6, "default": 6, "calibrated": 2}
    llama = points.query("model == 'Llama-3.3-70B'")["tpot_default"].abs()
    assert dense.loc["default", ["median", "worst"]].tolist() == pytest.approx(
        [llama.median(), llama.max()], abs=1e-3
    )
    summary = json.loads((tmp_path / "out/gpu_accuracy.json").read_text())
    assert summary["points"] == len(points) == 12 + 6 * with_others
    if with_others:  # a point that the simulator rejects is not dropped
        assert points.set_index("name").loc["too_long", "ttft_default"] == -1
        assert table.query("group == 'Separate prefill'")["points"].max() == 1
        (pair,) = summary["routers"]
        assert (pair["faster"], pair["measured_ratio"], pair["ranked_as_measured"]) == ("precise", 4.5, 1)
