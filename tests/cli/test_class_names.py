"""A class may have any name, wherever a target is given for it."""

from pathlib import Path

import pandas as pd
import pytest

import cascade
from cascade.cli.main import main
from cascade.config.grid import expand_grid
from cascade.errors import InputError
from cascade.resolve import resolve, to_config

LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", "cluster.instances=1"]
NAMES = ["Übersetzung", "翻訳", "gpt-4.1", "1.5", "007", "true", "long jobs", "C++", "C#", "(a)"]
HARDER = ["llama3:8b", "a=b, c", "it's", '"q"', "${seed}", "{x}"]


def config(*overrides):
    return to_config(resolve("config", overrides))


def test_a_class_gets_its_target_on_the_command_line():
    rows = "time_s,prompt_tokens,completion_tokens,class\n0,900,40,Übersetzung\n0.4,6000,300,batch\n"
    Path("umlaut.csv").write_text(rows, encoding="utf-8")
    assert main(["simulate", *LINEAR, "trace.path=umlaut.csv", "slo.ttft_s={Übersetzung: 0.5}", "out=o"]) == 0
    targets_s = pd.read_parquet("o/requests.parquet").ttft_slo_s
    assert targets_s[0] == 0.5 != targets_s[1]


def test_each_class_gets_its_target_from_a_python_dict():
    targets = {name: number + 1 for number, name in enumerate([*NAMES, *HARDER, "batch", 3])}
    frame = pd.DataFrame({"time_s": 0, "input_tokens": 9, "output_tokens": 2, "class": [*map(str, targets)]})
    result = cascade.simulate(*LINEAR, trace=frame, slo={"ttft_s": targets})
    assert result.requests.ttft_slo_s.tolist() == list(targets.values())
    table = cascade.sweep(*LINEAR, trace=frame, slo={"ttft_s": {"gpt-4.1": [1, 2]}}, sweep={"workers": 1})
    assert table["slo.ttft_s.gpt-4.1"].tolist() == table["slo.gpt-4.1.ttft_s"].tolist() == [1, 2]


def test_every_form_of_override_takes_every_name():
    pairs, targets = ", ".join(f"{name}: 2" for name in NAMES), dict.fromkeys(NAMES, 2)
    given = config(
        f"slo.ttft_s={{{pairs}, 'llama3:8b': 3, \"a, b\": 4}}",
        *(f"+slo.tpot_s.{name}=2" for name in NAMES),
        f"model.paper={{ttft_slo_s: {{{pairs}}}}}",
    )
    assert given.slo.ttft_s == targets | {"llama3:8b": 3, "a, b": 4}
    assert given.slo.tpot_s == targets
    assert given.model.paper.ttft_slo_s.items() > targets.items()


def test_overrides_change_add_and_remove_the_names_of_a_config_file():
    Path("conf/site").mkdir(parents=True)
    text = "# @package _global_\nslo: {ttft_s: {Ü: 1, a.b: 1, gone.too: 1, kept: 1}}\n"
    Path("conf/site/größe.yaml").write_text(text, encoding="utf-8")
    given = config("+site=größe", "slo.ttft_s={Ü: 2, new: 3}", "slo.ttft_s.a.b=4", "~slo.ttft_s.gone.too")
    assert given.slo.ttft_s == {"Ü": 2, "a.b": 4, "kept": 1, "new": 3}


def test_a_grid_takes_such_names():
    points = expand_grid(["slo.ttft_s={Ü: 1},{a.b: 2}", "+slo.tpot_s.é=3,4"])
    assert points[1].label == "slo.ttft_s={Ü:1} slo.tpot_s.é=4"
    slo = config(*points[-1].overrides).slo
    assert (slo.ttft_s, slo.tpot_s) == ({"a.b": 2}, {"é": 4})


def test_a_label_or_a_column_may_be_in_any_script():
    given = config("policy.name=größer", "trace.columns.class=優先度")
    assert (given.policy.name, given.trace.columns.class_name) == ("größer", "優先度")


@pytest.mark.parametrize(
    ("override", "listed"),
    [
        ("cluster.router=nearest", "llm_d"),
        ("load.turns=later", "after_reply, recorded"),
        ("engine.max_seqs=many", "Expected `int`"),
        ("hardware.reserved_gb=some", "auto"),
        ("slo.ttft_s={Ü: 1}", "'Ü' must name one of the classes default"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(override, listed):
    with pytest.raises(InputError, match=listed):
        cascade.simulate(*LINEAR, "trace=synthetic", "trace.requests=2", override)


def test_models_in_a_log_of_attempts_are_matched_as_classes_are():
    rows = ["a,1,SMALL,0.8,false", "a,2,large,2.1,true", "b,1,small,0.75,true", "c,1,small.,1,true"]
    Path("log.csv").write_text("\n".join(["request_id,attempt,model,latency_s,correct", *rows]))
    assert main(["ttca", "attempts=log.csv", "resamples=100", "out=o"]) == 0
    assert list(pd.read_json("o/summary.json", typ="series").by_model) == ["large", "small"]
