"""A name that a group knows chooses that group, any other is a label, and no label decides the data."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

import cascade
from cascade.cli.main import main
from cascade.cli.pipeline import Pipeline
from cascade.config.compose import CONF, choices_of
from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from cascade.results.slo import _published
from profiling import kernels

MEASURED = CONF.parent / "data/measurements/smollm2_cpu/profile.json"
LINEAR = ["hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1"]
GROUPS = {"policy": "fcfs", "model": "llama3_70b", "hardware": "h100", "trace": "coder"}


def config(*overrides):
    return to_config(resolve("config", overrides))


@pytest.mark.parametrize(("group", "name"), GROUPS.items())
def test_a_known_name_chooses_its_group(group, name):
    chosen = config(f"{group}={name}")
    assert chosen != config().changed({f"{group}.name": name}) or group == "trace"  # a trace is only its name
    assert config(f"{group}.name={name}") == config(f"{group}.name='{name}'") == chosen
    assert config(f"{group}.name={name}", f"{group}={name}") == chosen


@pytest.mark.parametrize(("group", "name"), GROUPS.items())
def test_an_unknown_name_is_a_label(group, name):
    assert config(f"{group}.name=mine", f"{group}={name}") == config(f"{group}={name}").changed(
        {f"{group}.name": "mine"}
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("group", "name"), GROUPS.items())
def test_a_known_name_may_not_contradict_a_choice(group, name, order):
    other = f"{group}={choices_of(group)[0]}"
    with pytest.raises(InputError, match=f"means {group}={name}, which contradicts {other}"):
        config(*[other, f"{group}.name={name}"][::order])


def test_python_runs_the_policy_that_it_names():
    Path("trace.csv").write_text("time_s,input_tokens,output_tokens\n0,9000,2\n0.01,100,2\n")
    keys = [*LINEAR, "trace.path=trace.csv", "cluster.instances=1", "slo.ttft_s=0.5", "slo.tpot_s=1"]
    named = cascade.simulate(*keys, policy={"name": "fcfs"}).summary
    assert named == cascade.simulate(*keys, policy="fcfs").summary
    assert (named["violation_rate"], cascade.simulate(*keys).summary["violation_rate"]) == (1, 0.5)


def test_a_named_group_brings_its_keys_and_a_command_without_it_says_so(capsys):
    assert config("hardware.base_ms=3", "hardware.name=linear").hardware.base_ms == 3
    assert main(["explain", "policy.name=fcfs"]) == 2
    assert "unknown key 'policy.name'" in capsys.readouterr().err


def test_a_name_narrows_the_pipeline_as_a_choice_does():
    def jobs(overrides):
        return Pipeline({"hydra": f"experiment=quick {overrides}"}).jobs.keys()

    assert jobs("trace.name=coder model.name=llama3_70b") == jobs("trace=coder model=llama3_70b")


def test_a_policy_file_builds_on_the_named_policy_and_takes_a_label():
    path = f"policy.path={CONF.parent / 'examples/short_first.py'}"
    assert config(path, "policy.name=fcfs") == config(path, "policy=fcfs")
    assert [config(path, f"policy.name={name}").policy.name for name in ("fcfs", "mine")] == [
        "short_first",
        "mine",
    ]


def test_a_config_json_names_its_model_unless_given_a_label():
    shape = {"n_layer": 2, "n_embd": 256, "n_head": 4, "n_inner": 512, "vocab_size": 99, "n_positions": 1024}
    Path("tiny.json").write_text(json.dumps(shape))
    plain = config("model.config=tiny.json").model
    assert plain.name == "tiny"
    assert config("model.config=tiny.json", "model.name=llama3_70b").model == plain
    assert config("model.config=tiny.json", "model.name=mine").model == replace(plain, name="mine")


def test_a_profile_names_its_hardware_and_chooses_a_known_model():
    profile = json.loads(MEASURED.read_text())
    profile["provenance"]["system"], profile["provenance"]["model"]["name"] = "gb200", "llama3_70b"
    Path("profile.json").write_text(json.dumps(profile))
    for choice in ("hardware=h100", "hardware.name=h100"):
        given = config("hardware.profile=profile.json", choice)
        assert (given.hardware.name, given.hardware.gpu_memory_gb) == ("gb200", 85.9)
        assert (given.model.layers, given.model.paper) == (30, config("model=llama3_70b").model.paper)


def test_a_profile_takes_labels_but_no_other_model():
    given = config(f"hardware.profile={MEASURED}", "hardware.name=desk", "model.name=mine")
    assert (given.hardware.name, given.model.name, given.model.layers) == ("desk", "mine", 30)
    with pytest.raises(InputError, match="names the model that it measured"):
        config(f"hardware.profile={MEASURED}", "model.name=llama3_70b")


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (["hardware=h100", "hardware.system=l40s"], "l40s"),
        (["hardware.name=h100", "hardware.system=h100_pcie"], "h100_pcie"),
        (["hardware.system=h200_sxm"], "h200"),  # so the paper's targets for GB200 do not apply
        (["hardware=linear", "hardware.system=gb200"], "gb200"),
        (["hardware.system=null"], "linear"),
    ],
)
def test_hardware_is_named_after_its_data(overrides, name):
    assert config(*overrides).hardware.name == name


@pytest.mark.parametrize(
    ("overrides", "gpu"),
    [
        *(([f"hardware={name}"], name.upper()) for name in ("a100", "b200", "gb200", "h100", "h200")),
        (["hardware=h100", "hardware.system=l40s"], "L40S"),
        (["hardware.name=mine"], "GB200"),
    ],
)
def test_the_source_names_the_kernel_data(overrides, gpu, monkeypatch):
    monkeypatch.setattr(kernels, "STEPS", 1)
    monkeypatch.setattr(kernels, "_time_ms", lambda *_: [1.0])
    given = config(*overrides)
    source = kernels.sample_kernels(given.model, given.hardware, seed=0).provenance.source
    assert source.startswith(f"modelled from NVIDIA's {gpu} kernel measurements")


def test_the_data_and_no_label_decides_whether_the_papers_targets_apply():
    assert _published(config("hardware.name=mine"), "coder") == _published(config(), "coder") == (3.49, 0.05)
    assert _published(config("hardware.name=gb200", "hardware.system=h100_sxm"), "coder") is None


def test_a_label_stands_for_one_model_of_the_pipeline_and_a_list_still_widens_a_name():
    def jobs(overrides):
        return Pipeline({"hydra": f"experiment=quick {overrides}"}).jobs.keys()

    both = "experiment.models=[qwen25_72b,llama3_70b]"
    assert jobs(f"model.name=mine {both}") == jobs("model.name=mine model=qwen25_72b")
    assert jobs(f"model.name=llama3_70b {both}") == jobs(f"model=llama3_70b {both}")
