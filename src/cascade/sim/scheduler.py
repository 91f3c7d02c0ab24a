"""Builds one step's batch: a token for each decode, then prefill chunks up to the token budget."""

import math

from cascade.policy import order, own, pace, slack, tiers
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim import admission, handoff, hbm, kept, observed, preemption, queues, residents, restores
from cascade.sim.records import NONE
from cascade.sim.state import PULLING, Instance, Request, Sim


def schedule(sim: Sim, instance: Instance, now_s: float) -> None:
    """Choose the next batch, and take the HBM that it needs. This may admit and preempt requests."""
    if pace.is_paced(sim.policy):
        _keep_pace(sim, instance, now_s)
    instance.prefill_tokens = instance.pulled = instance.pulled_context_tokens = 0
    instance.attention_pairs = 0.0
    instance.preempted = instance.tier1_blocked = False
    handoff.release_pulled(sim, instance, now_s)
    kept.release_expired(sim, instance, now_s)
    restores.land_staged(sim, instance, now_s)
    queues.review_budgets(sim, instance, now_s)

    while residents.decode_bytes_needed(sim, instance) > instance.free_bytes:
        if not kept.release_first(sim, instance):
            preemption.preempt(sim, instance, preemption.pick_victim(sim, instance, False, now_s), now_s)
    hbm.allocate(sim.hbm, instance, residents.decode_bytes_needed(sim, instance))

    has_work = instance.prefilling.first != NONE or instance.tier1.count > 0 or instance.tier2.count > 0
    if has_work and not pace.gathers(instance.gather_until_s, instance.decoding.count, now_s):
        _schedule_prefills(sim, instance, now_s)
    if instance.prefill_tokens and pace.reads_step_times(sim.policy):
        observed.predict_step(instance)


def _keep_pace(sim: Sim, instance: Instance, now_s: float) -> None:
    """Take account of the step that has just ended."""
    policy, prefilled = sim.policy, instance.prefill_tokens > 0
    instance.due_s = pace.step_due_s(
        policy, sim.tpot_slo_s, instance.due_s, prefilled, instance.decoding.count, now_s
    )
    if prefilled:
        unfinished = instance.prefilling.first != NONE
        instance.gather_until_s = pace.gather_until_s(policy, sim.ttft_slo_s, unfinished, now_s)


def _schedule_prefills(sim: Sim, instance: Instance, now_s: float) -> None:
    if instance.prefilling.first == NONE and instance.num_running == instance.slots:
        return
    queues.reorder(sim, instance)
    tokens = _prefill_tokens(sim, instance, now_s)
    token_budget = tokens + instance.decoding.count
    if not sim.policy.overtake:
        _continue_started(sim, instance, tokens, now_s)
    if not _tier2_has_work(sim, instance):
        _fill(sim, instance, TIER_1, tokens, now_s)
    else:
        _fill(sim, instance, TIER_1, tokens - tiers.reserved(sim.policy, token_budget), now_s)
    # Tier 1 may just have demoted some, so ask again.
    if _tier2_has_work(sim, instance):
        _fill(sim, instance, TIER_2, tokens, now_s)
        _fill(sim, instance, TIER_1, tokens, now_s)


def _prefill_tokens(sim: Sim, instance: Instance, now_s: float) -> int:
    """How many the step may have."""
    policy, least, most = sim.policy, instance.token_budget, instance.most_tokens
    if not pace.sizes_by_slack(policy):
        slack_s = instance.due_s - now_s
        return (
            pace.step_tokens(instance.estimator, least, most, slack_s, instance.context_tokens)
            - instance.decoding.count
        )
    first = _first_in_line(sim, instance, now_s)
    if first == NONE:
        return 0
    request, load = sim.requests[first], observed.load(instance)
    instance.prefix_tokens = request.reusable_tokens
    slack_s = observed.least_slack_s(sim, instance, now_s)
    if policy.own.step_size:
        return slack.own_step_tokens(own.ask(policy.own, policy.own.step_size, instance, slack_s), load)
    tokens = instance.waiting_tokens * (instance.num_running < instance.slots)
    r = instance.prefilling.first
    while r != NONE:
        tokens += queues.known_tokens(sim.requests[r]) - sim.requests[r].computed_tokens
        r = sim.prefill_links[r].next
    is_long = slack.is_long(policy, request, load, instance.missed_tokens, instance.recent_tokens)
    first_tokens = queues.known_tokens(request) - request.reusable_tokens
    prefills = slack.Prefills(tokens, first_tokens, request.reusable_tokens, is_long)
    return slack.step_tokens(load, prefills, slack_s, sim.ttft_slo_s, sim.tpot_slo_s)


def _first_in_line(sim: Sim, instance: Instance, now_s: float) -> int:
    """The prefill that the step will serve first if HBM has room for it, or NONE."""
    for tier in (TIER_1, TIER_2):
        started, started_key = _first_started(sim, instance, tier, now_s)
        head = queues.waiting(instance, tier).top if instance.num_running < instance.slots else NONE
        if _goes_ahead(sim, tier, head, started, started_key):
            return head
        if started != NONE:
            return started
    return NONE


def _goes_ahead(sim: Sim, tier: int, head: int, started: int, started_key: float) -> bool:
    # Nothing overtakes within Tier 2, or demoted prefills would hold their blocks behind its backlog.
    overtakes = sim.policy.overtake and tier == TIER_1
    return head != NONE and (started == NONE or (overtakes and sim.requests[head].key < started_key))


def _continue_started(sim: Sim, instance: Instance, limit_tokens: int, now_s: float) -> None:
    r = instance.prefilling.first
    while r != NONE and instance.prefill_tokens < limit_tokens:
        if _runnable(sim.requests[r], now_s) and not _run_chunk(sim, instance, r, limit_tokens, now_s):
            return
        r = sim.prefill_links[r].next


def _fill(sim: Sim, instance: Instance, tier: int, limit_tokens: int, now_s: float) -> None:
    """Serve one tier in its order, until the step holds `limit_tokens` of prefill or the tier is stuck."""
    blocked = False
    while instance.prefill_tokens < limit_tokens:
        queues.demote_expired(sim, instance, now_s)
        started, started_key = _first_started(sim, instance, tier, now_s)
        head = NONE if blocked or instance.preempted else queues.waiting(instance, tier).top
        if _goes_ahead(sim, tier, head, started, started_key):
            request = sim.requests[head]
            if admission.has_slot(sim, instance, tier) and admission.make_room(sim, instance, request, now_s):
                admission.dispatch(sim, instance, head, now_s)
            else:
                blocked = True
                instance.tier1_blocked |= tier == TIER_1
        elif started == NONE or not _run_chunk(sim, instance, started, limit_tokens, now_s):
            return


def _run_chunk(sim: Sim, instance: Instance, r: int, limit_tokens: int, now_s: float) -> bool:
    """Add the request's next tokens to the step. False if HBM has no room for them."""
    request = sim.requests[r]
    start = request.computed_tokens
    chunk = min(queues.known_tokens(request) - start, limit_tokens - instance.prefill_tokens)
    while not hbm.grow(sim.hbm, instance, request, start + chunk):
        if kept.release_first(sim, instance):
            continue
        # Alone it always fits. So it fills HBM and is cached whole, and the chunk lies in a block that it has.
        if instance.num_running == 1 and instance.num_held == 0:
            break
        if request.scheduled_tokens:
            return False
        victim = preemption.pick_victim(sim, instance, True, now_s)
        preemption.preempt(sim, instance, victim, now_s)
        if victim == r:
            return False
    request.computed_tokens += chunk
    request.scheduled_tokens += chunk
    queues.set_pending(instance, request, request.pending_tokens - chunk)
    instance.prefill_tokens += chunk
    if request.stage == PULLING:
        instance.pulled += 1
        instance.pulled_context_tokens += start
    else:
        instance.attention_pairs += chunk * (start + chunk / 2)
    return True


def _first_started(sim: Sim, instance: Instance, tier: int, now_s: float) -> tuple[int, float]:
    """The tier's runnable prefill of least key, and that key."""
    first, least_key = NONE, math.inf
    r = instance.prefilling.first
    while r != NONE:
        request = sim.requests[r]
        if request.tier == tier and _runnable(request, now_s):
            key = order.order_key(sim.policy, request)
            if first == NONE or key < least_key:
                first, least_key = r, key
        r = sim.prefill_links[r].next
    return first, least_key


def _tier2_has_work(sim: Sim, instance: Instance) -> bool:
    r = instance.prefilling.first
    while r != NONE and sim.requests[r].tier != TIER_2:
        r = sim.prefill_links[r].next
    return r != NONE or instance.tier2.count > 0


def _runnable(request: Request, now_s: float) -> bool:
    return request.ready_s <= now_s and request.computed_tokens < queues.known_tokens(request)
