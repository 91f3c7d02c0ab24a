"""Composition from the cache gives what Hydra gives, and the policy's keys come from the schema."""

import random
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from cascade import installed
from cascade.config import by_hydra, folders
from cascade.config import values as module
from cascade.config.compose import CONF, choices_of, compose
from cascade.config.schema import PolicyConfig, flatten
from cascade.errors import InputError

DOTTED_KEY = "experiment.fleet.setting.model.context_tokens"  # its file spells the last two parts as one
TEXTS = (
    *("0", "-0", "7", "-12", "007", "1_000", "+3", "1" * 30, "٣"),
    *("0.5", "-0.0", "1e3", "1E-3", "2.50e+10", "1e999", "1e05", "1.", ".5", "01.5", "0.24.0", "1e", "-"),
    *(
        "null",
        "Null",
        "true",
        "TRUE",
        "false",
        "False",
        "inf",
        "-inf",
        "Infinity",
        "nan",
        "NaN",
        "None",
        "yes",
    ),
    *(
        "word",
        "e3",
        "_",
        "null_",
        "true.x",
        "nan-1",
        "a.b-c",
        "http://127.0.0.1:1/v1",
        "/a/b.csv",
        "./x",
        "~/x",
    ),
    *(
        "",
        " ",
        " 1",
        "a ",
        "a b",
        "a\n",
        "é",
        "???",
        "a,b",
        "a=b",
        "f(x)",
        "[1]",
        "{a:1}",
        "'1'",
        '"a"',
        "it's",
    ),
    *("a\\", "a\\b", "$x", "${seed}", "#", "*", "a\tb"),
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CASCADE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hydra_calls(monkeypatch):
    calls, real = [], by_hydra.compose_by_hydra
    monkeypatch.setattr(by_hydra, "compose_by_hydra", lambda *given: calls.append(given) or real(*given))
    return calls


@pytest.fixture
def own_conf(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "CONF", tmp_path / "conf")
    folders.CONF.mkdir()
    return folders.CONF / "own.yaml"


def by_hydra_alone(primary, overrides):
    return by_hydra.compose_by_hydra([folders.CONF], primary, list(map(module.quote_path, overrides)))[0]


def assert_equal_both_ways(primary, overrides):
    # As text, since that also tells 1 from 1.0 and True, and compares the order of the keys.
    assert repr(compose(primary, overrides)) == repr(by_hydra_alone(primary, overrides)), overrides


@pytest.mark.parametrize("are_paths", [False, True])
def test_each_plain_value_is_read_as_hydra_reads_it(are_paths, own_conf, monkeypatch, hydra_calls):
    texts = {f"key{index}": text for index, text in enumerate(TEXTS)}
    own_conf.write_text("".join(f"{key}: 1\n" for key in texts))
    monkeypatch.setattr(module, "PATH_KEYS", texts if are_paths else ())
    plain = [each for key, text in texts.items() if module.plain_values([each := f"{key}={text}"])]
    assert len(plain) >= 20
    assert_equal_both_ways("own", plain)
    assert [bool(overrides) for _, _, overrides in hydra_calls] == [False, True]


@pytest.mark.parametrize("key", ["inferred.probes.No pools.memory.dram_gb", DOTTED_KEY])
def test_a_key_that_hydra_cannot_spell_is_refused_both_ways(key):
    for read in (compose, by_hydra_alone):
        with pytest.raises(InputError, match=key):
            read("pipeline", [f"{key}=1"])


@pytest.mark.parametrize("primary", ["plan", "pipeline", "route"])
def test_random_overrides_give_equal_values_both_ways(primary):
    rng, defaults = random.Random(0), compose(primary, [])
    groups = [group for group in ("model", "hardware", "trace", "policy", "preset") if group in defaults]
    groups = [] if primary == "route" else groups  # its `policy` is a plain section
    choices = [f"{group}={rng.choice(choices_of(group))}" for group in groups]
    single = [key for key, value in flatten(compose(primary, choices)) if not isinstance(value, list)]
    keys = [
        key for key in single if key not in (*groups, DOTTED_KEY) and "models" not in key and " " not in key
    ]
    texts = [text for text in TEXTS if module.plain_values([f"word={text}"])]
    for _ in range(2):
        overrides = [*choices, *(f"{key}={rng.choice(texts)}" for key in rng.choices(keys, k=25))]
        rng.shuffle(overrides)
        assert_equal_both_ways(primary, overrides)


def test_new_plain_values_need_neither_hydra_nor_omegaconf():
    compose("config", ["policy=fcfs"])
    overrides = ["policy.name=fcfs", "cluster.instances=3", "load.speedup=1.5", "out=my folder (1)"]
    program = f"""
import sys
from cascade.resolve import resolve
values = resolve("config", {overrides})
print(values["cluster"]["instances"], values["out"], *{{"hydra", "omegaconf"}} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout == "3 my folder (1)\n"


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("a.b=2", "copy", 2),
        ("a.b=2", "whole", {"b": 2}),
        ("copy=3", "a", {"b": 1}),
        ("items=x", "items", "x"),
    ],
)
def test_what_an_interpolation_reads_goes_to_hydra(own_conf, override, key, value):
    own_conf.write_text("a: {b: 1}\ncopy: ${a.b}\nwhole: ${a}\nitems: [1]\n")
    assert compose("own", [override])[key] == value


def test_an_edit_or_a_changed_environment_is_never_missed(own_conf, monkeypatch):
    for text, value in (("1", 1), ("2", 2), ("${oc.env:VALUE}", "a"), ("${oc.env:VALUE}", "b")):
        own_conf.write_text(f"key: {text}\n")
        monkeypatch.setenv("VALUE", str(value))
        assert compose("own", []) == {"key": value}


def test_an_override_can_mend_a_broken_interpolation(own_conf):
    own_conf.write_text("key: ${absent}\n")
    assert compose("own", ["key=1"]) == {"key": 1}
    with pytest.raises(InputError, match="absent"):
        compose("own", [])


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"ttca", b"ttcb")])
def test_a_damaged_entry_is_made_again(cache, hydra_calls, damage):
    values = compose("ttca", [])
    (entry,) = (cache / "config").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compose("ttca", []) == compose("ttca", []) == values
    assert len(hydra_calls) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    values = compose("ttca", ["seed=1"])
    shutil.rmtree(cache)
    Path(cache).write_text("a file is in the way")
    assert compose("ttca", ["seed=1"]) == values


def test_a_new_field_of_the_schema_is_a_key_of_every_policy(monkeypatch):
    class Wider(PolicyConfig, frozen=True, kw_only=True):
        new_switch: bool = False

    monkeypatch.setattr(by_hydra, "PolicyConfig", Wider)
    assert compose("config", ["policy=cascade_plus"])["policy"]["new_switch"] is False
    assert compose("config", ["policy.new_switch=true"])["policy"]["new_switch"] is True
    assert "overtake" not in (CONF / "policy/base.yaml").read_text()


@pytest.mark.parametrize(
    "package", ["cascade-serving", "hydra-core", "numpy", "scikit-learn", "pyyaml", "jinja2"]
)
def test_versions_are_those_of_the_standard_library(package):
    assert installed.version(package) == metadata.version(package)
