"""The rules that keep state, on cases worked out by hand. A token takes 1 ms. Tests share files, to compile few."""

import random
from dataclasses import astuple

import numpy as np
import pytest

from cascade.errors import InputError
from cascade.policy.own import RequestView
from cascade.policy.own_file import PolicyFile
from cascade.sim import native
from cascade.sim.engine import Engine
from support.cases import Req, make_config, make_slos, make_system, make_trace, own_policy, run_case

FILES = {
    # A tenant may have two requests at an instance, and a session three turns.
    "quota": """
class TenantState:
    unfinished = 0
class SessionState:
    turns = 0
def admit(request, budget_s):
    return request.tenant_state.unfinished < 2 and request.session_state.turns < 3 and budget_s > 0
def on_arrival(request):
    request.tenant_state.unfinished += 1
    request.session_state.turns += 1
def on_finish(request):
    request.tenant_state.unfinished -= 1
""",
    "steps": """
class Params:
    tokens = 30
def step_size(instance, slack_s):
    return Params.tokens if instance.decodes else 1e9
""",
    # A session stays where it began, which is the instance that has been sent the fewest tokens.
    "sticky": """
class SessionState:
    home = -1
class InstanceState:
    tokens = 0
def route(request, instance):
    return -1 if request.session_state.home == instance.number else instance.state.tokens
def on_route(request, instance):
    request.session_state.home = instance.number
    instance.state.tokens += request.input_tokens
""",
    "keep": """
def keep(request):
    return 5.0 if request.tenant == "kept" and request.generated_tokens else 0.0
""",
    "hooks": """
class RequestState:
    arrival_s = -1.0
    start_s = -1.0
    first_token_s = -1.0
    finish_s = -1.0
    generated_tokens = 0
def on_arrival(request):
    request.state.arrival_s = request.now_s
def on_start(request):
    request.state.start_s = request.now_s
def on_first_token(request):
    request.state.first_token_s = request.now_s
def on_finish(request):
    request.state.finish_s, request.state.generated_tokens = request.now_s, request.generated_tokens
""",
    "hash": """
class RequestState:
    name = 0
    literal = 0
    mixed = 0
    numbers = 0
def on_arrival(request):
    request.state.name, request.state.literal = hash(request.tenant), hash("a")
    request.state.mixed = hash((request.input_tokens, (request.tenant, "a")))
    request.state.numbers = hash((request.input_tokens, 0.5))
""",
    "names": """
NAMES = ("chatbot", "Zoë", "租户", "🙂")
class RequestState:
    place = 0
    in_set = False
def on_arrival(request):
    request.state.place = NAMES.index(request.tenant)
    request.state.in_set = request.tenant in {"chatbot", "Zoë", "租户", "🙂"}
""",
    "lottery": """
import random
import numpy as np
def admit(request, budget_s):
    return random.random() + np.random.random() < 1
""",
    # Each tenant's key needs arithmetic in which a machine and Python differ. Longer prompts must go first.
    "arithmetic": """
from math import sqrt as root
class RequestState:
    key = 0.0
inverse = lambda tokens: tokens**-1
def order(request):
    tokens = request.input_tokens
    if request.tenant == "power":
        return tokens**-1
    if request.tenant == "lambda":
        return inverse(tokens)
    if request.tenant == "product":
        return -(tokens * 2**55 * 3) / 7
    if request.tenant == "shift":
        return -(1 << tokens) / 7
    if request.tenant == "rounding":
        return -int(tokens * 1e30) / 7
    return 1.0 if root(2000 - tokens) > 0 else 2.0
def on_arrival(request):
    if request.tenant == "stateful":
        request.state.key += request.input_tokens**-1
""",
    # Each tenant's key reads a variable that only prompts of over 50 tokens set. Longer prompts must go first.
    "unset": """
def looped(tokens):
    for last in range(50, tokens):
        pass
    return last
def order(request):
    tokens = request.input_tokens
    if tokens > 50:
        key, word = -tokens, "set"
    if request.tenant == "branch":
        return key
    if request.tenant == "update":
        key /= 2
    if request.tenant == "loop":
        return -looped(tokens)
    if request.tenant == "string":
        return -tokens * len(word)
    if request.tenant == "comprehension":
        return sum([key for word in range(2) if word])
    if request.tenant == "walrus":
        if tokens > 50:
            _ = (found := tokens)
        return -found
    return key if tokens > 50 else 0
def on_start(request):  # it sets a state, so a needless turn to Python would be an error
    long = request.input_tokens > 50
    if long:
        extra = 1
        place = 0
        found = []
        by_key = {}
    request.state.n = (long and extra) + sum([extra for extra in (1, 2)])
    if long:
        found.append((5, "a")[place])
        by_key[1] = found[0]
        request.state.n += by_key[1]
class RequestState:
    n = 0
""",
}


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    return {name: own_policy(folder / f"{name}.py") for name in FILES}


def engine_of(requests, policy, seed=0):
    config = make_config("fcfs", seed, policy=policy)
    return Engine.from_config(config, make_system(config), make_trace(requests), make_slos(requests))


def test_admit_refuses_by_the_state_of_a_tenant_or_a_session(policies):
    def rejected(trace, **sections):
        return run_case(trace, policy=policies["quota"], **sections)[0].rejected.tolist()

    tenants = [Req(at_s, 100, tenant=name) for at_s, name in zip((0, 0, 0, 0, 0.15), "aaaba", strict=True)]
    assert rejected(tenants) == [False, False, True, False, False]
    assert not any(rejected(tenants, cluster={"instances": 2, "router": "round_robin"}))
    assert rejected([Req(n, 100, session=n // 4) for n in range(5)]) == [False, False, False, True, False]

    requests, instance = run_case([Req(0, 500, slo_s=0.1), Req(0, 100)], policy=policies["quota"])
    assert (requests.rejected.tolist(), requests.ttft_ms[1], instance.steps) == ([True, False], 100, 1)


@pytest.mark.parametrize(("params", "ttft_ms"), [({}, 0.5 + 3 * 30), ({"tokens": -5}, 0.5 + 49 + 87)])
def test_step_size_sets_a_steps_tokens_up_to_the_budget(policies, params, ttft_ms):
    policy = policies["steps"] | {"params": params}
    assert run_case([Req(0, 250)], policy=policy)[1].steps == 3
    assert run_case([Req(0, 10, 50), Req(0.0095, 87)], policy=policy)[0].ttft_ms[1] == ttft_ms


def test_route_picks_the_least_answer_unless_another_router_is_named(policies):
    turns = [(0, 300), (1, 100), (2, 100), (0, 10), (3, 150), (4, 10), (1, 10)]
    trace = [Req(n, tokens, session=session) for n, (session, tokens) in enumerate(turns)]
    for router, instances in {"cache_aware": [0, 1, 1, 0, 1, 0, 1], "round_robin": [0, 1] * 3 + [0]}.items():
        cluster = {"instances": 2, "router": router}
        assert run_case(trace, policy=policies["sticky"], cluster=cluster)[0].instance.tolist() == instances


def test_kept_blocks_outlast_newer_ones_until_they_expire_or_the_room_is_needed(policies):
    def run(tenant, others, **switches):
        trace = [
            Req(0, 64, ids=(1, 2, 3, 4), tenant=tenant),
            *others,
            Req(9, 65, ids=(1, 2, 3, 4), tenant="b"),
        ]
        return run_case(trace, policy=policies["keep"] | switches, memory={"hbm_tokens": 160})[0]

    def cached_tokens(tenant, *others):
        return run(tenant, [Req(at_s, tokens, tenant="b") for at_s, tokens in others]).cached_tokens.iloc[-1]

    assert cached_tokens("other", (1, 80), (2, 80)) == 0
    assert cached_tokens("kept", (1, 80), (2, 80)) == 64
    assert cached_tokens("kept", (6, 80), (7, 80)) == 0
    assert cached_tokens("kept", (1, 128)) == 32

    # The third fits only in place of the kept blocks. With `pin_kept` it waits, but just until nothing else runs.
    others = [Req(1, 16, 10, tenant="b"), Req(1.0155, 112, tenant="b")]
    assert [run("kept", others, pin_kept=pin).ttft_ms[2] for pin in (False, True)] == [0.5 + 114, 9.5 + 112]


def test_each_hook_is_told_at_its_moment(policies):
    engine = engine_of([Req(1, 100, 3), Req(1.05, 20, 1)], policies["hooks"]).run()
    states = engine._file._host.request_states.tolist()
    np.testing.assert_allclose(states, [(1, 1, 1.1, 1.122, 3), (1.05, 1.1, 1.121, 1.121, 1)])


def test_draws_are_pythons_own_and_follow_the_seed(policies):
    trace = [Req(n, 10) for n in range(40)]
    for seed in (1, 2, 1):
        in_python, in_numpy = random.Random(seed), np.random.RandomState(seed)
        expected = [in_python.random() + in_numpy.random() >= 1 for _ in trace]
        assert engine_of(trace, policies["lottery"], seed).run().requests["rejected"].tolist() == expected


def test_a_name_is_found_in_a_tuple_and_in_a_set(policies):
    trace = [Req(0, 10, tenant=name) for name in ("🙂", "chatbot", "租户", "Zoë")]
    states = engine_of(trace, policies["names"]).run()._file._host.request_states.tolist()
    assert states == [(3, True), (0, True), (2, True), (1, True)]


def test_a_strings_hash_is_the_same_compiled_and_in_any_process(policies):
    a = 0xE40C292C ^ 0xE40C  # FNV-1a's published value for "a", folded
    tenants, file = ("a", "Zoë 租户"), PolicyFile(policies["hash"]["path"])
    engine = engine_of([Req(0, 10, tenant=tenant) for tenant in tenants], policies["hash"]).run()
    compiled = engine._file._host.request_states.tolist()
    assert compiled[0] == (a, a, hash((10, (a, a))), hash((10, 0.5)))
    for tenant, expected in zip(tenants, compiled, strict=True):
        state = file.new_state("RequestState")
        file.answer("on_arrival", RequestView(0.0, 1.0, 0.5, 10, 0, 1, tenant=tenant, state=state), None)
        assert astuple(state) == expected


def test_compiled_arithmetic_gives_pythons_answer_or_an_error(policies):
    def ttfts_ms(tenant, *lengths):
        trace = [Req(0, tokens, tenant=tenant) for tokens in lengths]
        return run_case(trace, policy=policies["arithmetic"])[0].ttft_ms.tolist()

    for tenant in ("power", "lambda", "product", "shift", "rounding"):
        assert ttfts_ms(tenant, 100, 300, 200) == [600, 300, 500], tenant
    with pytest.raises(InputError, match="line 18: ValueError: math domain error"):
        ttfts_ms("root", 2001)
    with pytest.raises(InputError, match=r"line 19: compiled, on_arrival\(\) may differ from Python"):
        ttfts_ms("stateful", 100)


@pytest.mark.parametrize("statement", ["r.state.n /= 2", "_, own(r).n = 1, r.now_s"])
def test_a_float_is_not_cut_short_to_fit_an_integer_state(tmp_path, statement):
    source = f"class RequestState: n = 0\ndef own(r): return r.state\ndef on_start(r):\n    {statement}\n"
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=r"line 4: .*starts as int64 cannot hold float64"):
        engine_of([Req(0, 10)], own_policy(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("tenant", "line"),
    [("branch", 11), ("update", 13), ("loop", 5), ("string", 17), ("comprehension", 19), ("walrus", 23)],
)
def test_a_variable_that_is_read_while_unset_is_an_error_with_its_line(policies, tenant, line):
    trace = [Req(0, tokens, tenant=tenant) for tokens in (100, 300, 200)]
    assert run_case(trace, policy=policies["unset"])[0].ttft_ms.tolist() == [600, 300, 500]
    with pytest.raises(InputError, match=f"line {line}: (UnboundLocal|Name)Error"):
        run_case([Req(0, 10, tenant=tenant)], policy=policies["unset"])


def test_a_variable_that_is_read_only_when_set_stays_compiled(policies):
    engine = engine_of([Req(0, 10), Req(0, 100)], policies["unset"]).run()
    assert engine._file._host.request_states.tolist() == [(3,), (9,)]


def test_a_state_that_overflows_is_one_error_with_its_line(tmp_path, capfd):
    source = "class InstanceState: n = 1\ndef on_start(r):\n    r.instance.state.n *= 2\n"
    (tmp_path / "mine.py").write_text(source)
    policy, trace = own_policy(tmp_path / "mine.py"), [Req(n, 10) for n in range(70)]
    assert engine_of(trace[:62], policy).run()._file._host.instance_states[0].n == 2**62
    with pytest.raises(InputError, match=r"line 3: .*the state n cannot hold an integer past 64 bits"):
        engine_of(trace, policy).run()
    assert not capfd.readouterr().err


def test_an_edit_takes_effect_without_compiling_the_engine(tmp_path, monkeypatch):
    native.load()
    monkeypatch.setattr(native, "_compile", pytest.fail)
    for sign, ttfts_ms in (("", [100, 300]), ("-", [300, 200])):
        (tmp_path / "mine.py").write_text(f"def order(request):\n    return {sign}request.input_tokens\n")
        requests, _ = run_case([Req(0, 100), Req(0, 200)], policy=own_policy(tmp_path / "mine.py"))
        assert requests.ttft_ms.tolist() == ttfts_ms
        assert native.machine_code()  # as a new process would ask for it
