"""The plug-in inside vLLM's real scheduler, on a virtual clock. These run in vLLM's own Python:

.venv-vllm/bin/python -m pytest --confcutdir tests/live/in_vllm tests/live/in_vllm
"""

import math
import random

import pytest
from prometheus_client import REGISTRY
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.interface import PauseState
from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler
from vllm.v1.request import Request, RequestStatus

from cascade.config.schema import Switches
from cascade.errors import InputError
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving import Scheduler

MAX_REVIEWS = Switches().max_reviews


def batch(engine):
    return {int(number): tokens for number, tokens in engine.step().num_scheduled_tokens.items()}


def drain(engine):
    for _ in range(20_000):
        if not engine.scheduler.has_requests():
            return
        engine.step()
    pytest.fail("the scheduler never ran dry")


def assert_empty(engine):
    scheduler, queues = engine.scheduler, engine.scheduler.queues
    assert scheduler.get_request_counts() == (0, 0)
    assert scheduler.kv_cache_manager.usage == 0
    assert not any([scheduler.requests, scheduler.queues.states, queues.started, queues.tier2_residents])
    assert not any(queues.waiting.values())


@pytest.mark.parametrize("async_scheduling", [False, True])
def test_an_urgent_request_overtakes_and_the_other_goes_on_where_it_was(make_engine, async_scheduling):
    engine = make_engine(async_scheduling=async_scheduling)
    engine.add(0, 350, slo_s=50)
    assert batch(engine) == {0: 100}
    engine.add(1, 130, outputs=9, slo_s=1)
    assert [batch(engine) for _ in range(4)] == [{1: 100}, {1: 30, 0: 70}, {1: 1, 0: 99}, {1: 1, 0: 81}]


def test_a_request_whose_last_token_is_in_flight_keeps_its_slot_but_takes_no_token(make_engine):
    engine = make_engine(async_scheduling=True)
    for number in range(7):
        engine.add(number, 10, slo_s=1)
    engine.add(7, 150, slo_s=40)
    engine.add(8, 10, slo_s=50)
    assert [batch(engine) for _ in range(3)] == [
        dict.fromkeys(range(7), 10) | {7: 30},
        {7: 100},
        {7: 20, 8: 10},
    ]


@pytest.mark.parametrize("windows", [(0, 32), (48,)])
def test_under_pressure_with_sliding_windows_all_finish(make_engine, windows):
    engine, draw = make_engine(hbm_tokens=600, async_scheduling=True, windows=windows), random.Random(0)
    requests = []
    for number in range(100):
        requests.append(
            engine.add(number, draw.randint(1, 600), draw.randint(1, 60), draw.choice([1, 5, 50]))
        )
        for _ in range(5):
            engine.step()
    drain(engine)
    assert any(each.num_preemptions for each in requests)
    assert all(each.num_output_tokens == each.max_tokens for each in requests)
    assert_empty(engine)


def test_tier_2_gets_its_reserve_and_then_what_is_idle(make_engine):
    engine = make_engine()
    engine.add(0, 200, slo_s=0.01)
    engine.add(1, 200, slo_s=50)
    assert [batch(engine) for _ in range(4)] == [{1: 95, 0: 5}, {1: 95, 0: 5}, {1: 10, 0: 90}, {0: 100}]


def test_the_prefill_with_the_largest_budget_is_evicted_and_never_a_decode(make_engine):
    engine = make_engine(hbm_tokens=800)
    requests = []
    for number, (tokens, slo_s) in enumerate([(16, 900), (320, 90), (320, 50), (320, 10)]):
        requests.append(engine.add(number, tokens, outputs=30, slo_s=slo_s))
        engine.step()
    assert [request.num_preemptions for request in requests] == [0, 1, 0, 0]


def test_a_request_that_waits_for_its_grammar_holds_no_one_up(make_engine):
    engine = make_engine()
    blocked = engine.add(0, 100, slo_s=1)
    blocked.status = RequestStatus.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR
    engine.add(1, 100, slo_s=50)
    assert batch(engine) == {1: 100}
    blocked.status = RequestStatus.WAITING
    assert batch(engine) == {0: 100}


def test_a_pause_lets_started_requests_end_and_keeps_the_rest(make_engine):
    engine = make_engine()
    engine.add(0, 250, slo_s=50)
    engine.step()
    engine.add(1, 50, slo_s=1)
    engine.scheduler.set_pause_state(PauseState.PAUSED_NEW)
    assert [batch(engine) for _ in range(3)] == [{0: 100}, {0: 50}, {}]
    engine.scheduler.set_pause_state(PauseState.UNPAUSED)
    assert batch(engine) == {1: 50}


def test_a_request_with_no_xargs_gets_the_default_class(make_engine):
    engine = make_engine()
    request = Request("0", [1, 2], SamplingParams(max_tokens=1), None, arrival_time=0.0)
    engine.scheduler.add_request(request)
    assert engine.scheduler.queues.states[request].deadline_s == 100


def test_a_users_rule_orders_the_queue_and_its_mistake_stops_nothing(make_engine, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("def order(request):\n    return 1 / (request.input_tokens - 300)\n")
    engine = make_engine(switches={"path": str(path)})
    before = REGISTRY.get_sample_value("cascade:policy_errors_total")
    for number, tokens in enumerate([400, 300, 100]):
        engine.add(number, tokens, slo_s=50)
    assert [batch(engine) for _ in range(5)] == [{2: 100}, {1: 100}, {1: 100}, {1: 100}, {0: 100}]
    assert REGISTRY.get_sample_value("cascade:policy_errors_total") > before


def hold_in_tier_2_until(make_engine, folder, budget_s):
    """An engine whose rule demotes every request with more budget than that."""
    path = folder / "defer.py"
    path.write_text(f"def demote(request, budget_s):\n    return budget_s > {budget_s}\n")
    return make_engine(switches={"path": str(path)})


def test_a_step_reviews_a_bounded_number_of_promotable_requests_in_turn(make_engine, tmp_path):
    engine = hold_in_tier_2_until(make_engine, tmp_path, 10)
    queues = engine.scheduler.queues
    states = [queues.states[engine.add(number, 16, slo_s=50)] for number in range(MAX_REVIEWS + 10)]

    def promoted_at(now_s):
        queues.now_s = now_s
        queues.review_budgets()
        return [number for number, state in enumerate(states) if state.tier == TIER_1]

    assert promoted_at(0) == []
    # The last ten have their turn now, and the last ten of those that were reviewed before must wait.
    assert promoted_at(45) == [*range(MAX_REVIEWS - 10), *range(MAX_REVIEWS, MAX_REVIEWS + 10)]
    assert promoted_at(45) == list(range(MAX_REVIEWS + 10))


def test_a_request_with_no_budget_on_an_idle_instance_uses_one_review_and_no_more(make_engine, tmp_path):
    engine = hold_in_tier_2_until(make_engine, tmp_path, 10)
    queues = engine.scheduler.queues
    for number in range(MAX_REVIEWS):
        engine.add(number, 16, slo_s=20)
    last = queues.states[engine.add(MAX_REVIEWS, 16, slo_s=50)]
    queues.now_s = 45
    queues.review_budgets()
    assert last.tier == TIER_2
    assert list(queues._promotable) == [last]
    queues.review_budgets()
    assert last.tier == TIER_1


def state_of(scheduler, request):
    state = scheduler.queues.states[request]
    if state in scheduler.queues.started:
        return f"started, {request.status.name}"
    if request.status == RequestStatus.WAITING:
        return "tier 2" if state.tier == TIER_2 else "tier 1"
    return request.status.name


@pytest.mark.parametrize("connector", [False, True])
@pytest.mark.parametrize("async_scheduling", [False, True])
def test_under_pressure_with_aborts_and_bad_values_the_rest_finish(make_engine, async_scheduling, connector):
    engine = make_engine(hbm_tokens=900, async_scheduling=async_scheduling, connector=connector)
    scheduler, draw = engine.scheduler, random.Random(0)
    requests, aborted, states = [], set(), set()
    for step in range(6000):
        if draw.random() < 0.16:
            slo_s = draw.choice([0.05, 0.4, 0.5, 1, 1, 5, 50, math.nan, -1, "soon", None, 2**63])
            tokens, outputs, prefix = draw.randint(1, 400), draw.randint(1, 40), draw.randrange(12)
            requests.append(engine.add(len(requests), tokens, outputs, slo_s, prefix))
        if scheduler.queues.states and draw.random() < 0.04:
            by_state = {state_of(scheduler, request): request for request in scheduler.queues.states}
            state = draw.choice(sorted(by_state.keys() - states or by_state))
            states.add(state)
            aborted.add(by_state[state])
            scheduler.finish_requests(by_state[state].request_id, RequestStatus.FINISHED_ABORTED)
        if step % 1000 == 999 and not connector:
            scheduler.reset_prefix_cache(reset_running_requests=True)
        engine.step()
        assert sum(scheduler.get_request_counts()) == len(scheduler.queues.states)
    drain(engine)
    assert states >= {"tier 1", "tier 2", "started, RUNNING", "RUNNING", "PREEMPTED"}
    assert ("started, WAITING_FOR_REMOTE_KVS" in states) == connector
    assert all(each.num_output_tokens == each.max_tokens for each in requests if each not in aborted)
    assert_empty(engine)


def test_a_restore_starts_while_a_long_prefill_fills_every_step(make_engine):
    engine = make_engine(hbm_tokens=2000, connector=True)
    engine.add(0, 330, slo_s=50, prefix=1)
    drain(engine)
    assert engine.scheduler.reset_prefix_cache()
    long = engine.add(1, 1000, slo_s=50)
    engine.step()
    urgent = engine.add(2, 330, slo_s=1, prefix=1)
    computed = [batch(engine).get(2, 0) for _ in range(6)]
    assert sum(computed) == 10
    assert urgent.is_finished()
    assert not long.is_finished()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "priority"}, "--scheduling-policy"),
        ({"long_prefill_token_threshold": 50}, "--long-prefill-token-threshold"),
        (
            {"scheduler_cls": "cascade.serving.AsyncScheduler"},
            "use --scheduler-cls cascade.serving.Scheduler",
        ),
        ({"async_scheduling": True, "scheduler_cls": Scheduler}, "cascade.serving.AsyncScheduler"),
    ],
)
def test_it_refuses_options_that_conflict(make_engine, options, message):
    with pytest.raises(InputError, match=message):
        make_engine(**options)


@pytest.mark.parametrize("name", ["_request_remaining_blocks", "_reserve_prefill_lookahead"])
def test_it_refuses_a_vllm_that_lacks_what_it_uses(make_engine, monkeypatch, name):
    monkeypatch.delattr(StockScheduler, name)
    with pytest.raises(InputError, match=rf"Cascade cannot run on vllm 0\..*{name}.*tested on vLLM 0\.33"):
        make_engine()
