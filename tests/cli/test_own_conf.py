"""The user's own config folders, and keys added to or removed from open mappings."""

import json
from pathlib import Path

import pytest

import cascade
from cascade.cli.main import main
from cascade.config.compose import policy_named
from cascade.config.folders import CONF
from cascade.errors import InputError
from cascade.files import sha256
from cascade.resolve import resolve, to_config

SMALL = ["hardware=linear", "trace=synthetic", "trace.requests=20", "cluster.instances=1"]
GLOBAL = "# @package _global_\n"


def write(name, text, folder="conf"):
    (path := Path(folder, f"{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="latin-1")


def config_of(*overrides, primary="config"):
    return to_config(resolve(primary, overrides))


def test_the_files_of_init_work_together_and_win_over_the_preset():
    assert main(["init", "."]) == 0
    choices = ["model=my_model", "hardware=my_gpu", "trace=my_trace", "policy=my_policy", "preset=my_fleet"]
    config = config_of(*choices, primary="pipeline")
    assert (config.model.name, config.model.layers, config.model.tensor_parallel) == ("my_model", 64, 2)
    assert (config.hardware.name, config.hardware.gpu_memory_utilization) == ("my_gpu", 0.85)
    assert (config.hardware.weight_dtype, config.engine.token_budget) == ("bfloat16", 8192)
    assert (config.policy.name, config.trace.name, config.trace.requests) == ("my_policy", "synthetic", 500)
    assert (config.preset, config.cluster.instances) == ("vllm", 4)
    for width in ("model.tensor_parallel=4", "++model.tensor_parallel=4"):  # by the cache, and by Hydra
        assert config_of(*choices, width, primary="pipeline").model.tensor_parallel == 4

    write("policy/my_policy", "defaults: [edf, _self_]\n")
    assert main(["init", "."]) == 0
    assert config_of("policy=my_policy").policy.order == "deadline"


def test_each_way_to_name_a_folder_works_and_ends_with_its_call(monkeypatch):
    write("policy/mine", "defaults: [sjf, _self_]\n", "my conf")
    assert (
        main(["compare", "--config-dir", "my conf", *SMALL, "policy=mine", "policies=[fcfs]", "out=c"]) == 0
    )
    assert json.loads(Path("c/mine/manifest.json").read_text())["config"]["policy"]["order"] == "length"
    assert main(["simulate", "--config-dir=my conf", *SMALL, "policy=mine"]) == 0
    assert cascade.simulate(*SMALL, policy="mine", config_dir=Path("my conf")).summary["policy"] == "mine"
    assert main(["simulate", *SMALL, "policy=mine"]) == 2
    monkeypatch.setenv("CASCADE_CONFIG_DIR", "my conf")
    assert policy_named("mine").order == "length"


def test_a_listed_policy_follows_its_python_file():
    rules = CONF.parent / "examples/short_first.py"
    write("policy/short", f"defaults: [fcfs, _self_]\npath: {rules}\n")
    assert policy_named("short") == config_of("policy=short").policy
    assert (policy_named("short").name, policy_named("short").checksum) == ("short", sha256(rules))


def test_another_programs_conf_changes_nothing_and_is_mentioned(caplog):
    before = config_of("policy=fcfs")
    write("config", "lr: 0.1\n")
    write("policy/fcfs", "order: length\n")
    assert config_of("policy=fcfs") == before
    assert "policy/fcfs.yaml is not read" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("hardware/x", "gpu_memory_gb: 8\n", r"x.yaml: start it with `defaults: \[base"),
        ("hardware/x", "# café\n", "x.yaml: save it as UTF-8"),
        ("hardware/x", "a: [\n", 'x.yaml", line 2'),
        ("hardware/x", "defaults: [h100, _self_]\ngpu_memory: 3\n", "did you mean 'hardware.gpu_memory_gb'"),
        ("model/x", "defaults: [base, _self_]\nlayers: 8\n", "x.yaml needs values for hidden_size"),
        ("preset/x", "cluster: {instances: 3}\n", "starts with the line `# @package _global_`"),
        ("preset/x", GLOBAL + "preset: vllm\n", "put `vllm` in the file's defaults list"),
        ("preset/x", GLOBAL + "clustr: {instances: 3}\n", "does not read; did you mean 'cluster'"),
    ],
)
def test_a_mistake_in_a_file_is_named(name, text, message):
    write(name, text)
    with pytest.raises(InputError, match=message):
        config_of(name.replace("/", "="))


def test_an_open_mapping_takes_and_loses_names():
    config = config_of("+slo.ttft_s.a=1", "++slo.ttft_s.b=2", "~model.paper.ttft_slo_s.coder")
    assert config.slo.ttft_s == {"a": 1, "b": 2}
    assert list(config.model.paper.ttft_slo_s) == ["chatbot", "tool_agent", "reasoning"]
    result = cascade.simulate(*SMALL, slo={"ttft_s": {"default": 3, "coder": 4}})
    assert result.summary["slo"]["default"]["ttft_s"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+cluster.instance=3"], "did you mean 'cluster.instances'? New keys go only in open mappings"),
        (["++sed=3"], "did you mean 'seed'"),
        (["+cluster={instance:3}"], "did you mean 'cluster.instances'"),
        (["~cluster.router"], "can be changed, but not removed"),
        (["model.paper.ttft_slo_s.x=1"], "write +model.paper.ttft_slo_s.x=VALUE"),
        (["slo.ttft_s=2", "+slo.ttft_s.a=1"], "would replace slo.ttft_s=2"),
        (["hydra.run.dir=x"], "no effect here"),
        (["policy=fcfs,edf"], "--multirun"),
        (["--config-dir", "absent"], "absent does not exist"),
        (["--multi"], "unknown flag --multi"),
    ],
)
def test_bad_input_names_its_cause(arguments, message, capsys):
    assert main(["simulate", *arguments]) == 2
    assert message in capsys.readouterr().err
