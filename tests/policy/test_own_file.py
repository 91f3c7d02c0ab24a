"""Reading a policy file: what it declares, what it gives, and the mistakes that are found before any run."""

from pathlib import Path

import pytest

from cascade.config.compose import policy_named
from cascade.errors import InputError
from cascade.policy.own import RequestView
from cascade.policy.own_file import PolicyFile
from cascade.resolve import resolve, to_config
from support.cases import BASELINES

ORDER = "def order(request):\n    return 1\n"
PARAMS = f"class Params:\n    weight = 1.0\n    limit = 3\n    on = True\n    sizes = (1.0,)\n{ORDER}"


def read(source, **params):
    Path("mine.py").write_text(source)
    return PolicyFile("mine.py", params)


def test_it_says_what_it_gives_and_what_nothing_calls():
    source = """
def start(): return 2
class Params:
    keep = start()
def weight(): return Params.keep
def order(request): return weight()
def admit(request, budget_s): return True
def keep(request): return 0
def on_finished(request): spare()
def spare(): pass
"""
    assert read(source).describe() == (
        "mine.py gives order, admit, keep, with keep=2. Nothing calls on_finished(), spare()."
    )


def test_a_released_file_keeps_its_helpers_names_and_its_six_numbers():
    file = read(
        "route = 3\ndef keep(a, b): return a + b\ndef order(r):\n    a, b, c, d, e, f = r\n    return keep(f, route)"
    )
    assert file.answer("order", RequestView(0.0, 1.0, 0.5, 10, 0, 2), None) == 5
    assert file.describe().startswith("mine.py gives order. keep() is taken as a helper")


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        ("r.deadline_s", False),
        ("r.tenant == 'a'", False),
        ("r.state.n", False),
        ("r.now_s", True),
        ("r.instance.steps", True),
    ],
)
def test_keys_are_asked_again_only_if_they_can_change(key, changes):
    source = f"def key(r): return {key}\ndef order(r): return key(r)\ndef keep(r): return r.now_s"
    source += "\nclass RequestState: n = 0\n"
    assert read(source).keys_change == changes
    assert read(f"{source}def demote(r, b):\n    r.state.n += 1\n    return 0").keys_change == (
        changes or "state" in key
    )


def test_a_rule_is_tried_with_what_earlier_rules_have_set():
    source = "class RequestState:\n    n = 0\ndef order(r): return 1 / r.state.n\n"
    assert [*read(f"{source}def on_arrival(r): r.state.n += 1").rules] == ["order", "on_arrival"]
    with pytest.raises(InputError, match="line 3: ZeroDivisionError"):
        read(source)


@pytest.mark.parametrize(
    "source",
    [
        "def order(r): return ('talk', 'code').index(r.class_name) + 1",
        "def order(r):\n    if r.tenant == 'code': return 2",
        "def on_arrival(r): r.state.n = int(r.tenant == 'code')\ndef order(r): return 2 / r.state.n",
    ],
)
def test_a_rule_need_not_know_the_made_up_class_or_tenant(source):
    file = read(f"class RequestState: n = 0\n{source}")
    assert file.describe().endswith(
        "order() is unchecked, since it fails for the made-up class and tenant 'chat'."
    )
    real = RequestView(
        0.0, 1.0, 0.5, 10, 0, 1, class_name="code", tenant="code", state=file.states["RequestState"](1)
    )
    assert file.answer("order", real, None) == 2


def test_other_failures_on_the_made_up_request_stop_it():
    with pytest.raises(InputError, match="line 1: a request has no length"):
        read("def order(r): return r.length + len(r.tenant)")
    with pytest.raises(InputError, match=r"line 2: ZeroDivisionError.*These values are made up"):
        read("def admit(r, b): return r.tenant == 'a'\ndef order(r): return 1 / 0")


def test_parameters_take_the_types_of_their_defaults():
    params = read(PARAMS, weight=2, on=False, sizes=[1, 2]).params
    assert repr(params) == repr({"weight": 2.0, "limit": 3, "on": False, "sizes": (1.0, 2.0)})


@pytest.mark.parametrize("default", ["(1, 1)", "()"])
def test_a_list_with_any_float_becomes_all_floats(default):
    source = f"class Params:\n    weights = {default}\n{ORDER}"
    assert repr(read(source, weights=[1, 0.5]).params["weights"]) == "(1.0, 0.5)"
    assert repr(read(source, weights=[1, 2]).params["weights"]) == "(1, 2)"


@pytest.mark.parametrize(
    ("source", "params", "message"),
    [
        (PARAMS, {"wieght": 2}, "line 1: policy.params.wieght is not among its parameters: weight, limit"),
        (PARAMS, {"limit": "x"}, "policy.params.limit must be like its default, 3, and is 'x'"),
        (PARAMS, {"on": 2}, "policy.params.on must be like its default"),
        (ORDER, {"weight": 2}, "has no class Params for policy.params.weight"),
        (f"class Params:\n    a: float\n{ORDER}", {}, "Params.a needs a value"),
        (f"class TenantState:\n    a = []\n{ORDER}", {}, "TenantState.a must be a number"),
        (
            f"class TenantState:\n    a = 2**63\n{ORDER}",
            {},
            "line 1: TenantState.a cannot hold an integer past",
        ),
        ("def order(r):\n    return r.state.n", {}, "line 2: declare n in a class RequestState"),
        ("def on_start(r):\n    r.tenant_state.n = 1", {}, "line 2: .*TenantState.* n"),
        ("def on_start(r):\n    r.tier = 1", {}, "line 2: AttributeError"),
        (
            "n = 0\ndef on_start(r):\n    global n\n    n = 1",
            {},
            "line 4: declare n in a class InstanceState",
        ),
        ("def route(r, i):\n    return r.tier", {}, "a request at the router has no tier, only now_s"),
        ("def step_size(instance):\n    return 1", {}, r"write def step_size\(instance, slack_s\)"),
        ("def admit(r, b):\n    pass", {}, r"admit\(\) must return True or False"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(source, params, message):
    with pytest.raises(InputError, match=message):
        read(source, **params)


@pytest.mark.parametrize("name", ["SWITCHES", "SWITCHES: dict"])
def test_switches_start_from_stock_vllm_or_the_named_policy_and_typed_keys_win(name):
    def policy(*overrides, switches="{'spill': True, 'order': 'length'}"):
        Path("mine.py").write_text(f"{name} = {switches}\n{ORDER}")
        return to_config(resolve("config", ["policy.path=mine.py", *overrides])).policy

    assert (policy().spill, policy().order, policy().overtake) == (True, "length", False)
    assert (policy("policy=edf_demote").spill, policy("policy=edf_demote").overtake) == (True, True)
    assert not policy("policy.spill=false").spill
    with pytest.raises(InputError, match=r"SWITCHES has no 'spil'.*spill"):
        policy(switches="{'spil': True}")
    with pytest.raises(InputError, match="line 1: SWITCHES must be a dict of plain values"):
        policy(switches="dict(spill=True)")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("SWITCHES = {}\nSWITCHES['spill'] = True", "line 2: SWITCHES is read without running the file"),
        ("SWITCHES = {}\nSWITCHES = {'spill': True}", "line 2: SWITCHES is read without running the file"),
        ("if True:\n    SWITCHES = {}", "line 2: SWITCHES is read without running the file"),
        ("\nSWITCH = {'spill': True}", "line 2: nothing reads SWITCH; did you mean SWITCHES"),
        ("switches = {}", "line 1: nothing reads switches; did you mean SWITCHES"),
        ("class Switches:\n    spill = True", "line 1: nothing reads Switches; did you mean SWITCHES"),
    ],
)
def test_switches_that_would_have_no_effect_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(f"{source}\n{ORDER}")


def test_a_files_own_names_may_be_like_switches():
    file = read("SWITCH = 5\nswitches = {'a': 2}\nKEY = switches['a']\ndef order(r): return KEY")
    assert file.answer("order", RequestView(0.0, 1.0, 0.5, 10, 0, 2), None) == 2


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_is_a_packaged_file_with_no_dead_code(name):
    policy = policy_named(name)
    assert (policy.name, policy.path, policy.background_restore) == (name, f"pkg://baselines/{name}.py", True)
    assert PolicyFile(policy.path).unused == []


@pytest.mark.parametrize("choice", ["policy=qoserve", "policy.name=qoserve"])
def test_a_baselines_file_is_not_replaced(choice):
    read(ORDER)
    for path in ("mine.py", "null"):
        with pytest.raises(
            InputError, match=r"qoserve is itself a policy file.*Copy .*baselines/qoserve\.py"
        ):
            resolve("config", [choice, f"policy.path={path}"])
    own = "pkg://baselines/qoserve.py"
    assert resolve("config", [choice, f"policy.path={own}"])["policy"]["path"] == own
