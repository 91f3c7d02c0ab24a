"""What the plug-in does for policy files and Cascade+ that the comparison with the simulator cannot show."""

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY
from vllm.v1.request import RequestStatus

from cascade.serving import kept, own_rules

COUNTING = """
class TenantState:
    unfinished = 0

class SessionState:
    turns = 0

def on_arrival(request):
    request.tenant_state.unfinished += 1
    request.session_state.turns += 1

def on_finish(request):
    request.tenant_state.unfinished -= 1
"""
KEEPING = "def keep(request):\n    return 5.0 * (request.generated_tokens > 0)\n"


@pytest.fixture
def with_file(make_engine, tmp_path):
    def make(source, switches=None, **options):
        (path := tmp_path / "mine.py").write_text(source)
        return make_engine(switches={"path": str(path)} | (switches or {}), **options)

    return make


def add(engine, number, tenant=None, session_id=None):
    xargs = {} if tenant is None else {"tenant": tenant}
    request = engine.request(number, [number] * 20, 2, engine.now_s, xargs, session_id=session_id)
    engine.scheduler.add_request(request)
    return engine.scheduler.queues.states[request]


def drain(engine):
    while engine.scheduler.has_requests():
        engine.step()


def pinned_blocks(engine):
    return (
        engine.scheduler.adapter.blocks - engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    )


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_a_refused_request_gets_an_error_that_may_be_retried_and_no_hook(with_file, async_scheduling):
    source = COUNTING + "def admit(request, budget_s):\n    return request.tenant_state.unfinished == 0\n"
    engine = with_file(source, async_scheduling=async_scheduling)
    served, refused = add(engine, 0), add(engine, 1)
    output = engine.scheduler.schedule()
    assert output.num_scheduled_tokens == {"0": 20}
    outputs = engine.scheduler.update_from_output(output, engine.execute(output))[0].outputs
    assert [(each.request_id, each.error.retryable) for each in outputs if each.error] == [("1", True)]
    drain(engine)
    assert (served.request.num_output_tokens, refused.request.num_output_tokens) == (2, 0)
    assert served.tenant_state.unfinished == 0


def test_a_request_that_is_aborted_as_it_waits_is_finished_for_the_policy_too(with_file):
    engine = with_file(COUNTING, {"tenant_queues": True})
    first, second = add(engine, 0, "a"), add(engine, 1, "a")
    engine.scheduler.finish_requests("0", RequestStatus.FINISHED_ABORTED)
    assert engine.step().num_scheduled_tokens == {"1": 20}
    assert first.tenant_state is second.tenant_state
    assert first.tenant_state.unfinished == 1


def test_only_the_tenants_and_sessions_seen_most_recently_keep_their_states(with_file, monkeypatch):
    monkeypatch.setattr(own_rules, "MAX_GROUPS", 2)
    engine = with_file(COUNTING)
    states = [add(engine, number, name, name) for number, name in enumerate("abacab")]
    assert [state.session for state in states] == [0, 1, 0, 2, 0, 3]
    assert [state.session_state.turns for state in states] == [3, 1, 3, 1, 3, 1]
    assert [state.tenant_state.unfinished for state in states] == [3, 1, 3, 1, 3, 1]
    assert add(engine, 6).session != add(engine, 7).session


@pytest.mark.parametrize("bad", [["a"], 1.5, True, "x" * 257])
def test_a_tenant_that_cannot_be_used_is_the_class_and_is_counted(with_file, bad):
    engine = with_file(COUNTING)
    before = REGISTRY.get_sample_value("cascade:invalid_requests_total", {"key": "tenant"})
    assert [add(engine, 0, bad).tenant, add(engine, 1).tenant, add(engine, 2, 7).tenant] == [
        "default",
        "default",
        "7",
    ]
    assert REGISTRY.get_sample_value("cascade:invalid_requests_total", {"key": "tenant"}) == before + 1


def test_the_log_says_what_a_file_gave_and_what_of_it_has_no_effect_here(with_file, monkeypatch):
    lines = []
    for level in ("info", "warning"):
        monkeypatch.setattr(f"cascade.serving.scheduler.log.{level}", lambda text, *a: lines.append(text % a))
    source = KEEPING + "def route(request, instance):\n    return 0\ndef spare():\n    pass\n"
    with_file(source, {"checksum": "of an earlier version"})
    assert "mine.py gives keep, route. Nothing calls spare()." in lines
    assert any("does not call route()" in line for line in lines)
    assert any("mine.py has changed" in line for line in lines)


def test_kept_blocks_outlive_newer_ones_until_they_expire(with_file):
    engine = with_file(KEEPING.replace("generated_tokens > 0", "generated_tokens > 1"), hbm_tokens=320)
    engine.add(0, 100, outputs=2, prefix=7)
    for number in (1, 2, 3):
        drain(engine)
        engine.add(number, 200)
    drain(engine)
    assert pinned_blocks(engine) == 6
    engine.now_s += 5
    engine.add(4, 100, prefix=7)
    assert engine.step().num_scheduled_tokens == {"4": 4}
    assert pinned_blocks(engine) == 0


@pytest.mark.parametrize(("pin_kept", "waits"), [(False, False), (True, True)])
def test_kept_blocks_give_way_to_a_prompt_unless_pinned_while_others_run(with_file, pin_kept, waits):
    engine = with_file(KEEPING, {"pin_kept": pin_kept}, hbm_tokens=320)
    engine.add(0, 150)
    drain(engine)
    engine.add(1, 10, outputs=5)
    engine.step()
    large = engine.add(2, 250)
    assert ("2" not in engine.step().num_scheduled_tokens) == waits
    drain(engine)
    assert (large.num_output_tokens, large.num_preemptions) == (1, 0)


def test_kept_prefixes_are_bounded_in_number_and_do_not_stop_a_reset(with_file, monkeypatch):
    monkeypatch.setattr(kept, "MAX_PREFIXES", 2)
    engine = with_file(KEEPING)
    for number in range(3):
        engine.add(number, 20)
    drain(engine)
    assert pinned_blocks(engine) == 2
    assert engine.scheduler.reset_prefix_cache()
    assert pinned_blocks(engine) == 0


def test_a_target_too_small_for_the_clock_is_still_a_time_that_rules_can_divide_by(make_engine):
    engine = make_engine(switches={"keep_s": 100.0})
    engine.now_s = 1.8e9
    engine.add(0, 20, slo_s=1e-300)
    drain(engine)
    assert pinned_blocks(engine) == 1


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_estimates_follow_a_server_that_is_slower_than_its_file(make_engine, async_scheduling):
    engine = make_engine(switches={"correct_estimates": True}, async_scheduling=async_scheduling)
    engine.server = replace(engine.server, per_token_ms=1.5)
    engine.add(0, 8000, slo_s=100)
    drain(engine)
    state = engine.scheduler.queues.states[engine.add(1, 1000, slo_s=100)]
    assert state.queued_estimate_s == pytest.approx(1.5, rel=0.01)
