import json
import math
import subprocess
import sys

import pytest

from cascade.errors import InputError
from cascade.policy.step_model import from_estimator
from cascade.resolve import resolve, to_config
from cascade.serving.settings import PATH_VARIABLE, load_settings
from cascade.serving.targets import Target, read_target
from cascade.sim.engine import Engine
from profiling.deployment import scheduler_settings, write_scheduler_settings
from support.cases import POLICIES, Req, make_config, make_system, make_trace

SLOS = {"chat": {"ttft_s": 2.0, "tpot_s": 0.1}, "batch": {"ttft_s": 60.0, "tpot_s": 0.1}}


def settings_for(config):
    return scheduler_settings(config, make_system(config), SLOS)


@pytest.mark.parametrize("name", POLICIES)
def test_the_file_gives_the_plugin_what_the_simulator_runs(tmp_path, name):
    config = make_config(name, policy={"guardband": 1.5})
    system = make_system(config)
    settings = load_settings({"cascade": str(write_scheduler_settings(tmp_path, config, system, SLOS))})
    assert settings.policy == config.policy
    (instance,) = Engine.from_config(config, system, make_trace([Req(0, 1)]), [(1, 1)]).instances
    coefficients, *others = instance.estimator.tolist()
    assert settings.policy_estimator() == (tuple(coefficients), *others)
    assert settings.policy_estimator().guardband == 1.5
    assert (list(settings.classes), settings.default_class) == (["chat", "batch"], "batch")


def test_the_file_holds_the_step_times_and_one_without_them_falls_back_on_its_estimator(tmp_path):
    config = make_config("cascade_plus")
    system = make_system(config)
    path = write_scheduler_settings(tmp_path, config, system, SLOS)
    assert load_settings({"cascade": str(path)}).policy_step_model() == system.step_time.model()
    stored = json.loads(path.read_text())
    path.write_text(
        json.dumps({key: stored[key] for key in stored.keys() - {"step_model", "seed", "server"}})
    )
    earlier = load_settings({"cascade": str(path)})
    assert earlier.policy_step_model() == from_estimator(system.estimator)


def test_the_file_of_a_baseline_holds_its_parameters_and_seed_and_no_path_of_this_machine():
    config = to_config(resolve("config", ["policy=vtc", "policy.params.output_cost=3", "seed=5"]))
    settings = scheduler_settings(config, make_system(make_config()), SLOS)
    assert (settings.policy.path, settings.policy.params) == ("pkg://baselines/vtc.py", {"output_cost": 3})
    assert settings.policy.tenant_queues
    assert settings.seed == 5


def test_the_environment_names_the_file_unless_the_flag_does(tmp_path, monkeypatch):
    config = make_config("cascade")
    path = write_scheduler_settings(tmp_path, config, make_system(config), SLOS)
    monkeypatch.setenv(PATH_VARIABLE, str(path))
    assert load_settings({}) == settings_for(config)
    with pytest.raises(InputError, match="absent"):
        load_settings({"cascade": "absent.json"})


def test_prefillers_get_a_file_of_their_own(tmp_path):
    def token_budgets(config):
        write_scheduler_settings(tmp_path, config, make_system(config), SLOS)
        return {
            path.name: load_settings({"cascade": str(path)}).estimator.token_budget
            for path in tmp_path.iterdir()
        }

    apart = make_config(cluster={"prefill_instances": 1, "prefill_token_budget": 900})
    assert token_budgets(apart) == {"scheduler.json": 100, "prefill_scheduler.json": 900}
    assert token_budgets(make_config()) == {"scheduler.json": 100}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer than this release"),
        ({"default_class": "gold"}, "'gold' is not among the classes"),
        ({"classes": {"batch": {"ttft_s": -1, "tpot_s": 1}}}, "ttft_s"),
        ({"dram": {"latency_ms": 0, "gb_s": 0}}, "gb_s"),
        ({"step_model": {"base_s": [0.01], "mixed_s": 0, "pair_s": 0, "kv_token_s": 0}}, "base_s"),
        ({"polcy": {}}, "unknown field `polcy`"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, message):
    config = make_config("cascade")
    path = write_scheduler_settings(tmp_path, config, make_system(config), SLOS)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"scheduler.json.*{message}"):
        load_settings({"cascade": str(path)})


@pytest.mark.parametrize("additional_config", [{}, {"cascade": 3}, None])
def test_without_a_file_it_says_how_to_name_one(additional_config):
    with pytest.raises(InputError, match="--additional-config"):
        load_settings(additional_config)


@pytest.mark.parametrize(
    ("xargs", "target"),
    [
        (None, Target("batch", 60)),
        ({"slo_class": "chat", "other": 1}, Target("chat", 2)),
        ({"ttft_slo_s": 5}, Target("batch", 5)),
        ({"slo_class": "chat", "ttft_slo_s": 0.5}, Target("chat", 0.5)),
        *(({"slo_class": bad}, Target("batch", 60, "slo_class")) for bad in ("gold", 1, None, ["chat"], {})),
        *(
            ({"slo_class": "chat", "ttft_slo_s": bad}, Target("batch", 60, "ttft_slo_s"))
            for bad in ("1", True, None, [1], math.nan, math.inf, -1, 0, 86_401, 10**400)
        ),
    ],
)
def test_a_request_names_its_class_or_its_slo_or_gets_the_default(xargs, target):
    assert read_target(settings_for(make_config("cascade")), xargs) == target


def test_without_vllm_the_scheduler_says_what_is_missing():
    code = "import sys; sys.modules['vllm'] = None; from cascade.serving import Scheduler"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "Cascade cannot run on vllm" in error.splitlines()[-1]
