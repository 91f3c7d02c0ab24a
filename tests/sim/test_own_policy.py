"""A user's policy file: its rules take effect, and its mistakes are named."""

import signal
from pathlib import Path

import numpy as np
import pytest

from cascade.errors import InputError
from cascade.policy.own_file import PolicyFile
from cascade.resolve import resolve, to_config
from cascade.sim.engine import Engine
from cascade.simulation import simulate
from support.cases import Req, make_config, make_slos, make_system, make_trace, own_policy, run_case


@pytest.fixture
def write(tmp_path):
    def write(source, name="mine.py"):
        (tmp_path / name).write_text(source)
        return tmp_path / name

    return write


def test_order_is_the_users_and_the_rest_the_named_policys(write):
    longest_first = own_policy(write("def order(request):\n    return -request.input_tokens\n"))
    trace = [Req(0, 100), Req(0, 300), Req(0, 200), Req(0, 400, slo_s=0.1)]
    assert run_case(trace, "fcfs", policy=longest_first)[0].ttft_ms.tolist() == [1000, 700, 900, 400]
    demoting = longest_first | {"reserved_share": 0}
    assert run_case(trace, "cascade", policy=demoting)[0].ttft_ms.tolist() == [600, 300, 500, 1000]


def test_an_infinite_key_is_served_too(write):
    last = own_policy(write("import math\ndef order(request):\n    return math.inf\n"))
    assert run_case([Req(0, 200), Req(0, 100)], "cascade", policy=last)[0].ttft_ms.tolist() == [200, 300]


def test_demote_decides_the_tier_whatever_the_switches(write):
    long_ones = own_policy(write("def demote(request, budget_s):\n    return request.input_tokens > 150\n"))
    requests = run_case([Req(0, 200), Req(0, 100)], "fcfs", policy=long_ones)[0]
    assert (requests.tier.tolist(), requests.ttft_ms.tolist()) == ([2, 1], [300, 100])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def order(request)\n    return 1", "line 1: expected ':'"),
        ("\nimport nowhere", "line 2: ModuleNotFoundError"),
        ("x = 1", "defines none of order, demote, restore, victim"),
        ("order = 3", "order must be a plain function"),
        ("\ndef ordr(request):\n    return 1", r"line 2: nothing calls ordr\(\); did you mean order"),
        ("def demote(request):\n    return True", r"line 1: write def demote\(request, budget_s\)"),
        (
            "def order(r):\n    x = 1\n    return r.output_tokens",
            "line 3: a request has no output_tokens, only",
        ),
        ("def order(r):\n    r.deadline_s", r"line 1: order\(\) must return a number, but gave None"),
        ("def order(r):\n    return 'a'", "must return a number, but gave 'a'"),
        ("def f():\n    return y\ndef order(r):\n    return f()", "line 2: y is not defined"),
        ("def f(x):\n    return 1 / x\ndef order(r):\n    return f(0)", "line 2: ZeroDivisionError"),
    ],
)
def test_a_mistake_found_on_reading_names_its_line(write, source, message):
    with pytest.raises(InputError, match=rf"mine\.py.*{message}"):
        PolicyFile(write(source))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / (r.input_tokens - 200)", "line 4: ZeroDivisionError.*input_tokens=200"),
        ("return (1.0, 2.0)[400 // r.input_tokens]", "line 4: IndexError"),
        ("return math.nan if r.input_tokens == 200 else 1.0", r"line 2: order\(\) must return a number"),
        ("if r.input_tokens > 200: return 1.0", "line 2: .*but gave None"),
        ("return 1.0 if r.tier == 1 else r.dedline_s", "line 4: Numba cannot compile.*dedline_s"),
        ("return len(json.dumps(r.tier))", "line 4: Numba cannot compile.*dumps"),
    ],
)
def test_a_mistake_found_on_compiling_or_running_names_its_line(write, body, message):
    path = write(f"import json, math\ndef order(r):\n    pass\n    {body}\n")
    config = make_config("cascade", policy=own_policy(path))
    with pytest.raises(InputError, match=rf"mine\.py, {message}"):
        simulate(config, make_system(config), make_trace([Req(0, 300), Req(0, 200)]))
    plain = make_config("cascade")
    assert simulate(plain, make_system(plain), make_trace([Req(0, 300)])).summary["completed"] == 1


def test_numpy_answers_are_numbers(write):
    path = write("import numpy as np\ndef demote(r, b):\n    return np.sqrt(b) > 1\n")
    assert np.all(run_case([Req(0, 100)], "fcfs", policy=own_policy(path))[0].tier == 2)


def test_it_is_named_after_its_file_and_an_edit_changes_its_config(write):
    def policy(path, *overrides):
        return to_config(resolve("config", [f"policy.path={path}", *overrides])).policy

    source = "def order(request):\n    return 1\n"
    before = policy(write(source))
    assert (before.name, before.bound_restore) == ("mine", True)
    assert policy(write(source, "fcfs.py")).name == "own_fcfs"
    assert policy(write(source + "# edited")).checksum != before.checksum
    with pytest.raises(InputError, match="has changed since"):
        run_case([Req(0, 100)], policy={"path": before.path, "checksum": before.checksum})
    with pytest.raises(InputError, match=r"cannot read policy\.path"):
        policy(Path("absent.py"))


def test_a_rule_that_holds_many_in_tier_2_is_asked_a_bounded_number_of_times_a_step(write):
    source = "class InstanceState:\n    asked = 0\ndef demote(r, b):\n    r.instance.state.asked += 1\n    return True"
    config = make_config("cascade", policy=own_policy(write(source)) | {"max_reviews": 4})
    requests = [Req(0, 100, slo_s=3600)] * 60
    engine = Engine.from_config(config, make_system(config), make_trace(requests), make_slos(requests)).run()
    # On arrival, and then 4 in each of 60 steps while that many wait. Asking all would take 1,830.
    assert engine._file._host.instance_states[0].asked == 60 + 57 * 4 + 3 + 2 + 1


@pytest.mark.parametrize(
    "loop", ["while request.input_tokens > 5000:", "for _ in range(request.input_tokens // 5000 << 60):"]
)
def test_ctrl_c_stops_a_rule_that_never_ends(write, loop):
    path = write(
        f"def order(request):\n    key = 0.0\n    {loop}\n        key = key / 2 + 1\n    return key\n"
    )
    config = make_config("cascade", policy=own_policy(path))
    engine = Engine.from_config(config, make_system(config), make_trace([Req(0, 6000)] * 3), [(100, 1)])
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            engine.run()
    finally:
        signal.signal(signal.SIGALRM, usual)
    assert run_case([Req(0, 100)], "cascade", policy=own_policy(path))[0].ttft_ms.tolist() == [100]
