"""A slow, obvious engine: every block is a dictionary key, and every step visits every request.

It shares only the rules in cascade.policy with the real one. It knows nothing of the prefix tree.
"""

import math
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import pytest

from cascade.policy import budget, order, pace, restore, tiers
from cascade.policy.own import OwnRules
from cascade.policy.own_file import PolicyFile
from cascade.policy.switches import policy_estimator, switches

BLOCK = 16


def blocks_for(tokens):
    return math.ceil(tokens / BLOCK)


def held_prefix(store, keys):
    return len(list(takewhile(store.__contains__, keys)))


class Request:
    def __init__(self, index, spec):
        self.index, self.earliest_s, self.slo_s = index, spec.arrival_s, spec.slo_s
        self.input_tokens, self.output_tokens = spec.input_tokens, spec.output_tokens
        shared = min(len(spec.ids), spec.input_tokens // BLOCK)
        self.keys = [
            tuple(spec.ids[: b + 1]) if b < shared else ("own", index, b)
            for b in range(blocks_for(spec.input_tokens + spec.output_tokens))
        ]
        self.prompt_keys = self.keys[: spec.input_tokens // BLOCK]
        self.tier, self.instance = 1, 0
        self.computed = self.generated_tokens = self.chunk = self.staged = self.lost = 0
        self.held = self.shared = self.window = 0  # tokens it has room for; cached blocks of those; a limit
        self.pending = self.reusable_tokens = self.preemptions = self.cached_tokens = 0
        self.restored_tokens = self.nvme_tokens = 0
        self.ready_s = self.latest_start_s = 0.0
        self.sent_s = self.first_token_s = self.finish_s = self.end_s = math.nan
        self.rejected = self.decoding = self.finishing = self.restaged = self.evicted = False
        self.parts = defaultdict(float)

    @property
    def known(self):
        return self.input_tokens + self.generated_tokens


class Pool:
    def __init__(self, capacity):
        self.capacity, self.lru = capacity, {}

    def store(self, keys, blocks):
        for b in reversed(range(len(keys))):
            if self.lru.pop(keys[b], False) or b < blocks:
                self.lru[keys[b]] = True
        while len(self.lru) > self.capacity:
            del self.lru[next(iter(self.lru))]


class Link:
    def __init__(self, latency_ms, gb_s):
        self.latency_s, self.s_per_byte, self.free_s = latency_ms / 1e3, 1e-9 / gb_s, 0.0

    def path(self, now):
        return restore.Path(max(self.free_s - now, 0.0) + self.latency_s, self.s_per_byte)

    def send(self, size, now):
        self.free_s = now + restore.transfer_s(self.path(now), size)
        return self.free_s


class Step:
    def __init__(self, start_s):
        self.start_s = self.stall_end_s = start_s
        self.end_s, self.decodes, self.sampled = None, [], []
        self.repeated = {}  # for each prefill, the share of its chunk that it had computed before


class Instance:
    def __init__(self, policy, kind, dram, nvme, ttft_slo_s, tpot_slo_s):
        system = kind.system
        own = PolicyFile(Path(policy.path)).guarded(pytest.fail) if policy.path else {}
        self.policy = switches(policy, OwnRules(**own))
        self.system, self.dram, self.nvme = system, dram, nvme
        self.token_budget, self.slots = kind.engine.token_budget, kind.engine.slots
        self.estimator = policy_estimator(system.estimator, None, policy.max_token_budget)
        self.ttft_slo_s, self.tpot_slo_s = ttft_slo_s, tpot_slo_s
        self.due_s, self.gather_until_s, self.prefilled = math.inf, 0.0, False
        self.block_bytes = system.kv_bytes_per_token * BLOCK
        self.dram_link = Link(kind.memory.dram_latency_ms, kind.memory.dram_gb_s)
        self.nvme_link = Link(kind.memory.nvme_latency_ms, kind.memory.nvme_gb_s)
        self.cache = {}  # HBM's full blocks, least recently released first
        self.waiting, self.staging, self.running, self.promotable = [], [], [], []
        self.batches, self.retried_s = [], None
        self.is_async, self.caches = kind.engine.async_scheduling, kind.engine.prefix_caching
        self.wake_s, self.api_free_s, self.in_api = math.inf, 0.0, []
        self.planned = self.in_flight = None  # steps

        self.hbm_bytes = system.hbm_tokens // BLOCK * self.block_bytes
        self.window_bytes = system.window_bytes_per_token * BLOCK
        self.full_bytes = self.block_bytes - self.window_bytes
        self.cached_bytes = self.full_bytes or self.block_bytes
        steps, window = 1 + self.is_async, system.window_tokens
        self.prefill_window = blocks_for(window - 1 + steps * self.estimator.token_budget) + 1
        # The most blocks that the window and the tokens in flight touch, wherever they start.
        self.decode_window = max(blocks_for(start + window - 1 + steps) for start in range(BLOCK))

    # Views

    def requests(self):
        owed = self.in_flight.sampled if self.in_flight else []
        return [*dict.fromkeys(self.waiting + self.staging + self.running + owed)]

    def decodes(self):
        return [r for r in self.running if r.decoding]

    def prefills(self):
        return [r for r in self.running if not (r.decoding or r.finishing)]

    def queue(self, tier):
        return sorted((r for r in self.waiting if r.tier == tier), key=lambda r: (self.key(r), r.index))

    def key(self, r):
        return order.order_key(self.policy, r)

    def rank(self, r, now):
        return order.victim_rank(self.policy, r, now)

    def estimate(self, r):
        load = len(self.decodes()), sum(d.computed for d in self.decodes())
        estimate_s = budget.latency_s(self.estimator, r.known - r.reusable_tokens, r.reusable_tokens, *load)
        r.latest_start_s = r.deadline_s - estimate_s

    def due_tier(self, r, now):
        return tiers.next_tier(self.policy, r, now)

    # HBM

    def pinned(self):
        return {key for r in self.running for key in r.keys if key in self.cache}

    def size(self, tokens, window):
        blocks = blocks_for(tokens)
        return blocks * self.full_bytes + min(blocks, window) * self.window_bytes + self.system.state_bytes

    def free(self):
        private = sum(self.size(r.held, r.window) - r.shared * self.full_bytes for r in self.running)
        return self.hbm_bytes - len(self.pinned()) * self.full_bytes - private

    def evict(self):
        pinned, free = self.pinned(), self.free()
        while (len(self.cache) - len(pinned)) * self.cached_bytes > free:
            del self.cache[next(key for key in self.cache if key not in pinned)]

    def share(self, r, tokens):
        r.shared = tokens // BLOCK * self.caches
        self.cache.update(dict.fromkeys(key for key in r.keys[: r.shared] if key not in self.cache))

    def grow(self, r, tokens):
        found = sum(key in self.cache for key in r.keys[r.shared : tokens // BLOCK])
        if self.size(tokens, r.window) - self.size(r.held, r.window) - found * self.full_bytes > self.free():
            return False
        r.held = tokens
        self.share(r, tokens)
        self.evict()
        return True

    def leave(self, r):
        self.running.remove(r)
        r.decoding, pinned = False, self.pinned()
        for key in reversed(r.keys):
            if key in self.cache and key not in pinned:
                self.cache[key] = self.cache.pop(key)
        self.evict()

    # Restores

    def find(self, r):
        limit = (r.known - 1) // BLOCK
        hbm, dram, nvme = (
            min(held_prefix(s, r.keys), limit) for s in (self.cache, self.dram.lru, self.nvme.lru)
        )
        r.reusable_tokens = max(hbm, dram, nvme) * BLOCK
        self.estimate(r)
        return hbm, max(dram - hbm, 0), max(nvme - max(hbm, dram), 0)

    def plan(self, r, found, now):
        hbm, dram, nvme = found
        budget_s = restore.restore_budget_s(self.policy, r, now)
        paths = self.dram_link.path(now), self.nvme_link.path(now)
        from_dram, from_nvme = restore.plan_restore(budget_s, self.block_bytes, dram, nvme, *paths)
        return hbm, max(from_dram, min(r.staged - hbm, dram)), from_nvme

    def stage(self, r, plan, now):
        if not (self.policy.background_restore and plan[2] and sum(plan) <= self.dram.capacity):
            return False
        self.nvme.store(r.prompt_keys, 0)
        r.ready_s = self.nvme_link.send(plan[2] * self.block_bytes, now)
        r.staged, r.reusable_tokens = sum(plan), sum(plan) * BLOCK
        r.nvme_tokens += plan[2] * BLOCK
        self.staging.append(r)
        return True

    def load(self, r, dram, nvme, now):
        now = now if self.policy.background_restore else self.planned.start_s
        r.restored_tokens += (dram + nvme) * BLOCK
        r.nvme_tokens += nvme * BLOCK
        self.dram.store(r.prompt_keys, 0)
        if nvme:
            self.nvme.store(r.prompt_keys, 0)
            now = self.nvme_link.send(nvme * self.block_bytes, now)
        done_s = self.dram_link.send((dram + nvme) * self.block_bytes, now)
        if self.policy.background_restore:
            r.ready_s = done_s
        else:
            self.planned.stall_end_s = done_s

    # Scheduling

    def fits(self, r):
        tokens, system = r.input_tokens + r.output_tokens, self.system
        return (
            tokens <= system.context_tokens and self.size(tokens - 1, self.prefill_window) <= self.hbm_bytes
        )

    def enqueue(self, r):
        self.waiting.append(r)
        if r.tier == 2 and self.policy.promote and not r.generated_tokens:
            self.promotable.append(r)

    def receive(self, r, now):
        own_s = self.system.api_request_s + self.system.api_token_s * r.input_tokens
        if not own_s:
            return self.arrive(r, now)
        start_s = max(self.api_free_s, now)
        r.parts.update(queue_s=start_s - now, prefill_s=own_s)
        r.arrival_s = self.api_free_s = start_s + own_s
        r.pending = r.input_tokens - self.hit_tokens(r)
        return self.in_api.append(r)

    def hit_tokens(self, r):
        return min(held_prefix(self.cache, r.keys), (r.input_tokens - 1) // BLOCK) * BLOCK

    def arrive(self, r, now):
        found = self.find(r)
        r.pending = r.input_tokens - found[0] * BLOCK
        r.tier = tiers.tier_on_arrival(self.policy, r)
        if not (self.policy.stage_on_arrival and self.stage(r, self.plan(r, found, now), now)):
            self.enqueue(r)
        if not self.in_flight:
            self.wake_s = now

    def preempt(self, candidates, now):
        r = max(reversed(candidates), key=lambda r: self.rank(r, now))
        blocks = held_prefix(self.cache, r.keys)
        affordable = restore.spills(
            self.policy, r.latest_start_s - now, blocks * self.block_bytes, self.dram_link.path(now)
        )
        if not r.generated_tokens and affordable and 0 < blocks <= self.dram.capacity:
            self.dram.store(r.prompt_keys, blocks)
        self.leave(r)
        r.preemptions += 1
        r.evicted, r.restaged, r.staged, self.preempted = True, False, 0, True
        r.lost, r.ready_s = max(r.lost, r.computed), min(r.ready_s, now)
        if not r.finishing:
            r.pending = r.known - self.find(r)[0] * BLOCK
            self.enqueue(r)
        return r

    def demote_expired(self, now):
        for r in takewhile(lambda r: self.due_tier(r, now) == 2, self.queue(1)):
            self.waiting.remove(r)
            r.tier = 2
            self.enqueue(r)

    def has_slot(self, tier):
        free = self.slots - len(self.running)
        owed = max(tiers.reserved(self.policy, self.slots) - sum(r.tier == 2 for r in self.running), 0)
        if tier == 1:
            return tiers.tier1_may_admit(free, owed, len(self.queue(2)))
        spare = (self.free() - self.promised()) / self.hbm_bytes
        if self.policy.tier2_headroom and not (
            owed or tiers.leaves_headroom(self.policy, free / self.slots, spare)
        ):
            return False
        return tiers.tier2_may_admit(free, owed, len(self.queue(1)), self.tier1_blocked)

    def promised(self):
        return sum(self.whole(p) - self.size(p.held, p.window) for p in self.prefills())

    def whole(self, r):
        return self.size(r.known, self.prefill_window)

    def make_room(self, r, now):
        while True:
            shared = len(self.pinned() & set(r.keys)) * self.full_bytes
            short = self.whole(r) - shared + self.promised() - self.free()
            if short <= 0:
                return True
            victims = [p for p in self.prefills() if not p.chunk and self.rank(p, now) > self.rank(r, now)]
            if r.tier == 2 or r.preemptions or short > sum(map(self.whole, victims)):
                return False
            self.preempt(victims, now)

    def dispatch(self, r, now):
        self.waiting.remove(r)
        self.promotable = [other for other in self.promotable if other is not r]
        plan = self.plan(r, self.find(r), now)
        if not r.restaged and self.stage(r, plan, now):
            r.restaged = True
            return
        self.running.append(r)
        r.held, r.shared, r.window = sum(plan) * BLOCK, plan[0], self.prefill_window
        self.evict()
        if plan[1] or plan[2]:
            self.load(r, plan[1], plan[2], now)
        r.evicted, r.computed, r.reusable_tokens = False, sum(plan) * BLOCK, sum(plan) * BLOCK
        r.pending = r.known - r.computed
        self.estimate(r)
        if not r.preemptions:
            r.cached_tokens = r.computed

    def prefill_tokens(self):
        return sum(r.chunk for r in self.running)

    def run_chunk(self, r, limit, now):
        chunk = min(r.known - r.computed, limit - self.prefill_tokens())
        while not self.grow(r, r.computed + chunk):
            if r.chunk or self.preempt([p for p in self.prefills() if not p.chunk], now) is r:
                return False
        r.computed, r.chunk, r.pending = r.computed + chunk, r.chunk + chunk, r.pending - chunk
        return True

    def runnable(self, now):
        return [r for r in self.prefills() if r.ready_s <= now and r.computed < r.known]

    def fill(self, tier, limit, now):
        blocked = False
        while self.prefill_tokens() < limit:
            self.demote_expired(now)
            started = min((r for r in self.runnable(now) if r.tier == tier), key=self.key, default=None)
            head = None if blocked or self.preempted else next(iter(self.queue(tier)), None)
            overtakes = self.policy.overtake and tier == 1
            if head and (not started or (overtakes and self.key(head) < self.key(started))):
                if self.has_slot(tier) and self.make_room(head, now):
                    self.dispatch(head, now)
                else:
                    blocked = True
                    self.tier1_blocked |= tier == 1
            elif not started or not self.run_chunk(started, limit, now):
                return

    def review(self, now):
        for r in sorted(self.staging, key=lambda r: (r.ready_s, r.index)):
            if r.ready_s <= now:
                self.staging.remove(r)
                self.dram.store(r.prompt_keys, r.staged)
                self.estimate(r)
                self.enqueue(r)
        for r in self.prefills():
            r.reusable_tokens = r.computed
            self.estimate(r)
            r.tier = self.due_tier(r, now)
        self.demote_expired(now)
        reviewed, self.promotable = (
            self.promotable[: self.policy.max_reviews],
            self.promotable[self.policy.max_reviews :],
        )
        for r in reviewed:
            unloaded_s = budget.latency_s(
                self.estimator, r.known - r.reusable_tokens, r.reusable_tokens, 0, 0
            )
            if r.deadline_s - unloaded_s > now:
                self.estimate(r)
                r.tier = self.due_tier(r, now)
                self.promotable += [r] * (r.tier == 2)

    def tier2_has_work(self):
        return any(r.tier == 2 for r in self.waiting + self.prefills())

    def schedule_prefills(self, now):
        limits, context = (
            (self.token_budget, self.estimator.token_budget),
            sum(r.computed for r in self.decodes()),
        )
        token_budget = pace.step_tokens(self.estimator, *limits, self.due_s - now, context)
        tokens = token_budget - len(self.decodes())
        for r in [] if self.policy.overtake else self.runnable(now):
            if r in self.running and self.prefill_tokens() < tokens and not self.run_chunk(r, tokens, now):
                break
        self.fill(1, tokens - self.tier2_has_work() * tiers.reserved(self.policy, token_budget), now)
        if self.tier2_has_work():
            self.fill(2, tokens, now)
            self.fill(1, tokens, now)

    def wake(self, now):
        """Without async scheduling a step starts as soon as it is planned. With it, the next is planned then."""
        if self.in_flight:
            self.finish_step(now)
        if not self.planned:
            self.plan_step(now, now)
        if not self.planned:
            return self.idle(now)
        self.in_flight, self.planned = self.planned, None
        self.wake_s = self.in_flight.end_s
        if self.is_async:
            self.advance()
            self.plan_step(now, self.in_flight.end_s)
        return None

    def ends_early(self):
        """Whether a step's end has effects that the arrivals of the same instant must see."""
        return bool(self.in_flight and (self.in_flight.sampled or not self.is_async))

    def idle(self, now):
        landings = [r.ready_s for r in self.staging + self.running if r.ready_s > now]
        self.wake_s = min(landings, default=math.inf)
        if self.preempted and (self.retried_s != now or not landings):
            self.wake_s = self.retried_s = now

    def plan_step(self, now, start_s):
        self.preempted = self.tier1_blocked = False
        self.planned = step = Step(start_s)
        self.due_s = pace.step_due_s(
            self.policy, self.tpot_slo_s, self.due_s, self.prefilled, len(self.decodes()), now
        )
        if self.prefilled:
            self.gather_until_s = pace.gather_until_s(
                self.policy, self.ttft_slo_s, bool(self.prefills()), now
            )
        self.review(now)
        while self.free() < sum(
            self.size(r.held + 1, r.window) - self.size(r.held, r.window) for r in self.decodes()
        ):
            self.preempt(self.running, now)
        for r in self.decodes():
            r.held += 1
        self.evict()

        if not pace.gathers(self.gather_until_s, len(self.decodes()), now):
            self.schedule_prefills(now)

        decodes, prefill, model = len(self.decodes()), self.prefill_tokens(), self.system.step_time
        self.prefilled = prefill > 0
        if decodes + prefill == 0:
            self.planned = None
            return
        self.batches.append((start_s, decodes, prefill))
        step.decodes = sorted(self.decodes(), key=lambda r: r.index)
        for r in self.running:
            if r.chunk:
                step.repeated[r] = sum(t < r.lost for t in range(r.computed - r.chunk, r.computed)) / r.chunk
        step.end_s = step.stall_end_s + (
            float(model.base_s(decodes + prefill))
            + model.decode_ms / 1e3 * decodes
            + model.mixed_ms / 1e3 * (decodes > 0 and prefill > 0)
            + model.pair_ms / 1e3 * sum(r.chunk * (r.computed - r.chunk / 2) for r in self.running)
            + model.kv_token_ms / 1e3 * sum(r.computed for r in self.decodes())
        )

    def advance(self):
        """Count the step in flight as computed."""
        step, ended = self.in_flight, [r for r in self.prefills() if r.computed == r.known]
        for r in self.running:
            r.computed, r.chunk = r.computed + r.decoding, 0
        for r in step.decodes + ended:
            r.generated_tokens += 1
            r.finishing = r.generated_tokens == r.output_tokens
            r.decoding = not r.finishing
            if r.decoding:
                r.window = self.decode_window
            if r.finishing or r in ended:
                step.sampled.append(r)

    def finish_step(self, now):
        if not self.is_async:
            self.advance()
        step, self.in_flight = self.in_flight, None
        for r in step.decodes:
            if r in self.running:
                self.share(r, r.computed)
        for r in step.sampled:
            if math.isnan(r.first_token_s):
                r.first_token_s = now
                for pool in (self.dram, self.nvme):
                    pool.store(r.prompt_keys, len(r.prompt_keys))
            if r.finishing:
                r.finish_s = r.end_s = now
                if r in self.running:
                    self.leave(r)

    def account(self, start, end):
        """Split the time between two events, in which nothing changes, for all that await a first token."""
        step = self.in_flight or self.planned or Step(0.0)
        for r in self.requests():
            if math.isnan(r.first_token_s):
                restoring = min(max(max(step.stall_end_s, r.ready_s) - start, 0), end - start)
                rest = end - start - restoring
                r.parts["restore_s"] += restoring
                if r in step.repeated:
                    r.parts["preemption_s"] += rest * step.repeated[r]
                    r.parts["prefill_s"] += rest * (1 - step.repeated[r])
                else:
                    r.parts["preemption_s" if r.evicted else "queue_s"] += rest


def route(cluster, instances, r, arrived):
    def cost(instance):
        others = instance.requests() + instance.in_api
        tokens = sum(other.pending for other in others) + r.input_tokens - instance.hit_tokens(r)
        count = len(others) + 1
        if cluster.router == "prefill_load":
            return tokens
        if not cluster.policy.route_by_load:
            return tokens * count
        held = instance.hbm_bytes - instance.free() + tokens * instance.system.kv_bytes_per_token
        load = max(count / instance.slots, held / instance.hbm_bytes)
        return (tokens + instance.token_budget) * load * load

    turn = arrived % len(instances)
    fitting = [each for each in instances[turn:] + instances[:turn] if each.fits(r)]
    return min(fitting, key=(lambda _: 0) if cluster.router == "round_robin" else cost, default=None)


def send_s(r, requests, workload):
    """When a request is sent, or infinity while that is not yet known."""
    times_s = [r.earliest_s]
    times_s += [
        requests[earlier].end_s + delay_s
        for waiting, earlier, delay_s in zip(*workload.waits, strict=True)
        if waiting == r.index
    ]
    if workload.concurrency and r.index >= workload.concurrency:
        ends_s = sorted(other.end_s for other in requests if not math.isnan(other.end_s))
        times_s += ends_s[r.index - workload.concurrency :][:1] or [math.nan]
    return math.inf if any(map(math.isnan, times_s)) else max(times_s)


def simulate(cluster, workload, specs):
    """The requests and the instances at the end."""
    kinds = [kind for kind in cluster.types for _ in range(kind.instances)]
    block_bytes = kinds[0].system.kv_bytes_per_token * BLOCK
    pools = [
        Pool(sum(getattr(kind.memory, size) * 1e9 * kind.instances for kind in cluster.types) // block_bytes)
        for size in ("dram_gb", "nvme_gb")
    ]
    tightest_s = [min(column) for column in zip(*workload.slos, strict=True)]
    instances = [Instance(cluster.policy, kind, *pools, *tightest_s) for kind in kinds]
    requests = [Request(index, spec) for index, spec in enumerate(specs)]
    ends_first = len(workload.waits.request) > 0 or (workload.concurrency or math.inf) < len(requests)
    unsent, now, due = list(requests), 0.0, None
    while True:
        instance = min(instances, key=lambda each: (each.wake_s, not (ends_first and each.ends_early())))
        due = due or min(((send_s(r, requests, workload), r.index) for r in unsent), default=(math.inf,))
        coming = min([due, *((r.arrival_s, r.index) for each in instances for r in each.in_api)])
        then, now = now, min(instance.wake_s, coming[0])
        if now == math.inf:
            return requests, instances
        for each in instances:
            each.account(then, now)
        if ends_first and instance.ends_early() and instance.wake_s == now:
            instance.finish_step(now)
            due = None
        elif coming[0] == now and coming != due:
            chosen = instances[requests[coming[1]].instance]
            chosen.arrive(chosen.in_api.pop(0), now)
        elif due[0] == now:
            r, due = requests[due[1]], None
            r.sent_s, r.arrival_s, r.deadline_s = now, now, now + r.slo_s
            if chosen := route(cluster, instances, r, len(requests) - len(unsent)):
                r.instance = instances.index(chosen)
                chosen.receive(r, now)
            else:
                r.rejected, r.end_s = True, now
            unsent.remove(r)
        else:
            instance.wake(now)
