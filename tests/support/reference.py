"""A slow, obvious engine: every block is a dictionary key, and every step visits every request.

It shares only the rules in cascade.policy with the real one. It knows nothing of the prefix tree.
"""

import math
from collections import defaultdict
from itertools import takewhile
from types import SimpleNamespace

from cascade.policy import budget, keep, order, own, pace, restore, routing, slack, step_model, tiers
from cascade.policy.switches import policy_estimator, router_of, switches
from support.reference_rules import Rules

BLOCK = 16


def blocks_for(tokens):
    return math.ceil(tokens / BLOCK)


def held_prefix(store, keys):
    return len(list(takewhile(store.__contains__, keys)))


class Request:
    def __init__(self, index, spec, workload):
        trace, class_id = workload.trace, workload.trace.class_id[index]
        self.class_name, self.tpot_slo_s = trace.classes[class_id], workload.slos[class_id][1]
        self.tenant = self.class_name if trace.tenant_id is None else trace.tenants[trace.tenant_id[index]]
        self.session, self.started = int(trace.conversation[index]), False
        self.index, self.earliest_s, self.slo_s = index, spec.arrival_s, spec.slo_s
        self.input_tokens, self.output_tokens = spec.input_tokens, spec.output_tokens
        shared = min(len(spec.ids), spec.input_tokens // BLOCK)
        self.keys = [
            tuple(spec.ids[: b + 1]) if b < shared else ("own", index, b)
            for b in range(blocks_for(spec.input_tokens + spec.output_tokens))
        ]
        self.prompt_keys = self.keys[: spec.input_tokens // BLOCK]
        # Once it has finished, its reply's blocks go by the ids that the trace gives them.
        known = min(len(spec.ids), (spec.input_tokens + spec.output_tokens - 1) // BLOCK)
        self.reply_keys = [tuple(spec.ids[: b + 1]) for b in range(len(self.prompt_keys), known)]
        self.tier, self.instance = 1, 0
        self.prefiller = self.decoder = None
        self.awaits_pull = self.pulling = False
        self.computed = self.generated_tokens = self.chunk = self.staged = self.lost = 0
        self.held = self.shared = self.window = 0  # tokens it has room for; cached blocks of those; a limit
        self.pending = self.reusable_tokens = self.preemptions = self.cached_tokens = 0
        self.restored_tokens = self.nvme_tokens = 0
        self.ready_s = self.latest_start_s = self.queued_estimate_s = 0.0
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
        added = min(sum(key not in self.lru for key in keys[:blocks]), self.capacity)
        for b in reversed(range(len(keys))):
            if self.lru.pop(keys[b], False) or b < blocks:
                self.lru[keys[b]] = True
        while len(self.lru) > self.capacity:
            del self.lru[next(iter(self.lru))]
        return added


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
        self.end_s, self.predicted_s, self.decodes, self.sampled = None, 0.0, [], []
        self.repeated = {}  # for each prefill, the share of its chunk that it had computed before


class Instance:
    def __init__(self, cluster, kind, dram, nvme, ttft_slo_s, tpot_slo_s):
        system, policy = kind.system, cluster.policy
        self.policy = switches(policy, Rules(policy, self).own)
        self.system, self.dram, self.nvme = system, dram, nvme
        self.token_budget, self.slots = kind.engine.token_budget, kind.engine.slots
        self.estimator = policy_estimator(system.estimator, policy.guardband, policy.max_token_budget)
        self.most_tokens, self.model = (
            max(self.token_budget, policy.max_token_budget),
            system.step_time.model(),
        )
        self.error = policy.guardband if policy.correct_estimates and policy.guardband else 1.0
        self.now = self.steps = self.prefilled_tokens = self.prefix_tokens = 0
        self.recent_tokens = self.missed_tokens = 0.0
        self.kept = {}  # for each request whose blocks are kept, until when
        self.reordered, self.tenant_queues = [], defaultdict(list)
        self.ttft_slo_s, self.tpot_slo_s = ttft_slo_s, tpot_slo_s
        self.due_s, self.gather_until_s, self.prefilled = math.inf, 0.0, False
        self.block_bytes = system.kv_bytes_per_token * BLOCK
        self.dram_link = Link(kind.memory.dram_latency_ms, kind.memory.dram_gb_s)
        self.nvme_link = Link(kind.memory.nvme_latency_ms, kind.memory.nvme_gb_s)
        self.kv_link = Link(cluster.settings.kv_link_latency_ms, cluster.settings.kv_link_gb_s)
        self.prefills_only, self.timed_writes = kind.prefills_only, kind.memory.timed_writes
        self.expected, self.handed = (
            [],
            [],
        )  # requests that are at a prefiller; the blocks that a prefiller holds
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
        return sorted((r for r in self.waiting if r.tier == tier), key=lambda r: (r.key, r.index))

    def key(self, r):
        return order.order_key(self.policy, r)

    def rank(self, r, now):
        return order.victim_rank(self.policy, r, now)

    def step_load(self, decodes=None):
        decodes = self.decodes() if decodes is None else decodes
        context = sum(r.computed for r in decodes)
        return step_model.Load(self.model, self.error, self.most_tokens, len(decodes), context)

    def estimate_s(self, r, load):
        tokens = r.known - r.reusable_tokens, r.reusable_tokens
        if self.policy.correct_estimates:
            return step_model.prefill_s(load, *tokens)
        return budget.latency_s(self.estimator, *tokens, load.decodes, load.context_tokens)

    def estimate(self, r):
        r.latest_start_s = r.deadline_s - self.estimate_s(r, self.step_load())

    def tell(self, hook, r):
        own.tell(self.policy.own, getattr(self.policy.own, hook), r)

    def due_tier(self, r, now):
        return tiers.next_tier(self.policy, r, now)

    # HBM

    def pinned(self):
        return {key for r in [*self.running, *self.handed, *self.kept] for key in r.keys if key in self.cache}

    def size(self, tokens, window):
        blocks = blocks_for(tokens)
        return blocks * self.full_bytes + min(blocks, window) * self.window_bytes + self.system.state_bytes

    def free(self):
        private = sum(
            self.size(r.held, r.window) - r.shared * self.full_bytes for r in self.running + self.handed
        )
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
        r.decoding = False
        self.release(r)

    def release(self, r):
        pinned = self.pinned()
        for key in reversed(r.keys):
            if key in self.cache and key not in pinned:
                self.cache[key] = self.cache.pop(key)
        self.evict()

    def offer(self, r, now):
        if self.caches and self.full_bytes and (keep_s := keep.keep_s(self.policy, r, self.step_load())) > 0:
            self.kept[r] = now + keep_s

    def release_kept(self, until_s=math.inf):
        """The one that expires first, if it does by then."""
        r = min(self.kept, key=lambda r: (self.kept[r], r.index), default=None)
        if r is None or self.kept[r] > until_s:
            return False
        del self.kept[r]
        self.release(r)
        return True

    # Restores

    def find(self, r):
        limit = (r.known - 1) // BLOCK
        hbm, dram, nvme = (
            min(held_prefix(s, r.keys), limit) for s in (self.cache, self.dram.lru, self.nvme.lru)
        )
        r.reusable_tokens = max(hbm, dram, nvme) * BLOCK
        if r.awaits_pull:
            r.reusable_tokens, dram, nvme = r.input_tokens - 1, 0, 0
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

    def write(self, pool, link, keys, blocks, now):
        if (added := pool.store(keys, blocks)) and self.timed_writes:
            link.send(added * self.block_bytes, now)

    def write_through(self, keys, now):
        self.write(self.dram, self.dram_link, keys, len(keys), now)
        self.write(self.nvme, self.nvme_link, keys, len(keys), now)

    # Hand-offs

    def lacking_bytes(self, r, hit_blocks):
        return self.size(r.input_tokens, self.decode_window) - hit_blocks * self.full_bytes

    def transfer_s(self, r, hit_blocks):
        return self.kv_link.latency_s + self.lacking_bytes(r, hit_blocks) * self.kv_link.s_per_byte

    def hand_off(self, r, now):
        self.write_through(r.prompt_keys, now)
        self.tell("on_first_token", r)
        self.tell("on_finish", r)
        self.running.remove(r)
        r.hold = SimpleNamespace(
            keys=r.prompt_keys, held=r.held, window=r.window, shared=r.shared, until_s=math.inf, index=r.index
        )
        self.handed.append(r.hold)
        r.generated_tokens = r.computed = r.lost = r.staged = 0
        r.finishing = r.restaged = r.started = False
        r.awaits_pull, r.tier, r.deadline_s = True, 1, r.sent_s + r.slo_s
        r.decoder.expected.remove(r)
        r.decoder.pass_api_server(r, now)

    def pull(self, r, now):
        source = r.prefiller
        r.held, r.shared = r.input_tokens - 1, held_prefix(self.cache, r.keys)
        start_s = max(now, self.kv_link.free_s, source.kv_link.free_s)
        r.ready_s = r.hold.until_s = start_s + self.transfer_s(r, r.shared)
        self.kv_link.free_s = source.kv_link.free_s = r.ready_s
        r.awaits_pull, r.pulling = False, True
        if not source.in_flight:
            source.wake_s = min(source.wake_s, r.ready_s)

    # Scheduling

    def fits(self, r):
        tokens, system = r.input_tokens + (1 if self.prefills_only else r.output_tokens), self.system
        return (
            tokens <= system.context_tokens and self.size(tokens - 1, self.prefill_window) <= self.hbm_bytes
        )

    def enqueue(self, r):
        r.queued_estimate_s, r.queued_tokens = r.deadline_s - r.latest_start_s, r.known - r.reusable_tokens
        self.waiting.append(r)
        own_queue = self.tenant_queues[r.tenant]
        if self.policy.tenant_queues and r.tier == 1 and not r.started:
            own_queue.append(r)
        if r in own_queue[1:]:
            r.key = math.inf
        else:
            self.ask_for_key(r)
        if r.tier == 2 and self.policy.promote and not r.generated_tokens:
            self.promotable.append(r)

    def ask_for_key(self, r):
        r.key = self.key(r)
        if self.policy.own.keys_change and r.tier == 1 and not r.generated_tokens:
            self.reordered.append(r)

    def reorder(self):
        for _ in self.reordered[: self.policy.max_reviews]:
            self.ask_for_key(self.reordered.pop(0))

    def dequeue(self, r):
        own_queue = self.tenant_queues[r.tenant]
        following = own_queue[1:2] if own_queue[:1] == [r] else []
        for each in (self.waiting, self.promotable, self.reordered, own_queue):
            each[:] = [other for other in each if other is not r]
        for other in following:
            self.ask_for_key(other)

    def move(self, r, tier):
        self.dequeue(r)
        r.tier = tier
        self.enqueue(r)

    def receive(self, r, now):
        if not (self.system.api_request_s or self.system.api_token_s):
            return self.arrive(r, now)
        r.pending = r.input_tokens - self.hit_tokens(r)
        return self.pass_api_server(r, now)

    def pass_api_server(self, r, now):
        own_s = self.system.api_request_s + self.system.api_token_s * r.input_tokens
        start_s = max(self.api_free_s, now)
        r.parts["queue_s"] += start_s - now
        r.parts["prefill_s"] += own_s
        r.arrival_s = self.api_free_s = start_s + own_s
        self.in_api.append(r)

    def hit_tokens(self, r):
        return min(held_prefix(self.cache, r.keys), (r.input_tokens - 1) // BLOCK) * BLOCK

    def arrive(self, r, now):
        found = self.find(r)
        r.pending = 1 if r.awaits_pull else r.input_tokens - found[0] * BLOCK
        if not self.in_flight:
            self.wake_s = now
        if not (r.awaits_pull or tiers.admits(self.policy, r)):
            r.rejected, r.end_s = True, now
            if r.prefiller:
                r.decoder.expected.remove(r)
                r.instance = r.prefiller.index
            return
        self.tell("on_arrival", r)
        self.offer(r, now)
        r.tier = tiers.tier_on_arrival(self.policy, r)
        if not (self.policy.stage_on_arrival and self.stage(r, self.plan(r, found, now), now)):
            self.enqueue(r)

    def preempt(self, candidates, now):
        r = max(reversed(candidates), key=lambda r: self.rank(r, now))
        blocks = held_prefix(self.cache, r.keys)
        affordable = restore.spills(
            self.policy, r.latest_start_s - now, blocks * self.block_bytes, self.dram_link.path(now)
        )
        if not r.generated_tokens and affordable and 0 < blocks <= self.dram.capacity:
            self.write(self.dram, self.dram_link, r.prompt_keys, blocks, now)
        self.leave(r)
        r.pulling = False
        r.preemptions += 1
        r.evicted, r.restaged, r.staged, self.preempted = True, False, 0, True
        r.lost, r.ready_s = max(r.lost, r.computed), min(r.ready_s, now)
        if not r.finishing:
            r.pending = r.known - self.find(r)[0] * BLOCK
            self.enqueue(r)
        return r

    def demote_expired(self, now):
        while (queue := self.queue(1)) and self.due_tier(queue[0], now) == 2:
            self.move(queue[0], 2)

    def has_slot(self, tier):
        free = self.slots - len(self.running)
        owed = max(tiers.reserved(self.policy, self.slots) - sum(r.tier == 2 for r in self.running), 0)
        if tier == 1:
            return tiers.tier1_may_admit(free, owed, len(self.queue(2)))
        spare = (self.free() - self.promised()) / self.hbm_bytes
        if self.policy.tier2_headroom and not (
            owed or self.kept or tiers.leaves_headroom(self.policy, free / self.slots, spare)
        ):
            return False
        return tiers.tier2_may_admit(free, owed, len(self.queue(1)), self.tier1_blocked)

    def promised(self):
        return sum(self.whole(p) - self.size(p.computed, p.window) for p in self.prefills())

    def whole(self, r):
        return self.size(r.known, self.prefill_window)

    def make_room(self, r, now):
        while True:
            shared = len(self.pinned() & set(r.keys)) * self.full_bytes
            short = self.whole(r) - shared + self.promised() - self.free()
            if short <= 0:
                return True
            if not (self.policy.pin_kept and self.running) and self.release_kept():
                continue
            victims = [p for p in self.prefills() if not p.chunk and self.rank(p, now) > self.rank(r, now)]
            if r.tier == 2 or r.preemptions or short > sum(map(self.whole, victims)):
                return False
            self.preempt(victims, now)

    def dispatch(self, r, now):
        self.dequeue(r)
        plan = self.plan(r, self.find(r), now)
        if not r.restaged and self.stage(r, plan, now):
            r.restaged = True
            return
        self.running.append(r)
        self.kept.pop(r, None)
        r.started = True
        r.held, r.shared, r.window = sum(plan) * BLOCK, plan[0], self.prefill_window
        if r.awaits_pull:
            self.pull(r, now)
        self.evict()
        if plan[1] or plan[2]:
            self.load(r, plan[1], plan[2], now)
        r.evicted, r.computed, r.reusable_tokens = False, r.held, r.held
        r.pending = r.known - r.computed
        self.estimate(r)
        if not (r.preemptions or r.pulling):
            r.cached_tokens = r.computed
        if self.policy.own.on_start:
            self.tell("on_start", r)
            self.reorder()

    def prefill_tokens(self):
        return sum(r.chunk for r in self.running)

    def run_chunk(self, r, limit, now):
        chunk = min(r.known - r.computed, limit - self.prefill_tokens())
        while not self.grow(r, r.computed + chunk):
            if self.release_kept():
                continue
            if self.running == [r] and not self.handed:
                break
            if r.chunk or self.preempt([p for p in self.prefills() if not p.chunk], now) is r:
                return False
        r.computed, r.chunk, r.pending = r.computed + chunk, r.chunk + chunk, r.pending - chunk
        return True

    def runnable(self, now):
        return [r for r in self.prefills() if r.ready_s <= now and r.computed < r.known]

    def contenders(self, tier, admits, now):
        """The head of the tier's queue if that goes first, and the first of its started prefills."""
        started = min((r for r in self.runnable(now) if r.tier == tier), key=self.key, default=None)
        head = next(iter(self.queue(tier)), None) if admits else None
        overtakes = self.policy.overtake and tier == 1
        return head if head and (
            not started or (overtakes and head.key < self.key(started))
        ) else None, started

    def fill(self, tier, limit, now):
        blocked = False
        while self.prefill_tokens() < limit:
            self.demote_expired(now)
            head, started = self.contenders(tier, not (blocked or self.preempted), now)
            if head:
                if self.has_slot(tier) and self.make_room(head, now):
                    self.dispatch(head, now)
                else:
                    blocked = True
                    self.tier1_blocked |= tier == 1
            elif not started or not self.run_chunk(started, limit, now):
                return

    def review(self, now):
        for hold in sorted(self.handed, key=lambda each: (each.until_s, each.index)):
            if hold.until_s <= now:
                self.handed.remove(hold)
                self.release(hold)
        while self.release_kept(now):
            pass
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
        for r in self.promotable[: self.policy.max_reviews]:
            self.promotable.remove(r)
            if r.deadline_s - self.estimate_s(r, self.step_load([])) > now:
                self.estimate(r)
                if self.due_tier(r, now) == 1:
                    self.move(r, 1)
                else:
                    self.promotable.append(r)

    def tier2_has_work(self):
        return any(r.tier == 2 for r in self.waiting + self.prefills())

    def least_slack_s(self, now):
        start_s = now
        if self.in_flight:
            start_s += self.in_flight.predicted_s or step_model.step_s(self.step_load(), 0, 0.0)
        slacks_s = [math.inf]
        for r in self.decodes():
            first_token_s = start_s if math.isnan(r.first_token_s) else r.first_token_s
            slacks_s.append(slack.decode_slack_s(self.policy, r, first_token_s, r.generated_tokens, start_s))
        return min(slacks_s)

    def allowed_tokens(self, now):
        """Of prefill, in this step."""
        load, has_slot = self.step_load(), len(self.running) < self.slots
        if not (self.policy.pace_by_slack or self.policy.own.step_size):
            limits = self.token_budget, self.estimator.token_budget
            return (
                pace.step_tokens(self.estimator, *limits, self.due_s - now, load.context_tokens)
                - load.decodes
            )
        first = next((r for tier in (1, 2) for r in self.contenders(tier, has_slot, now) if r), None)
        if not first:
            return 0
        self.prefix_tokens, slack_s = first.reusable_tokens, self.least_slack_s(now)
        if self.policy.own.step_size:
            return slack.own_step_tokens(self.policy.own.step_size(self, slack_s), load)
        prefills = slack.Prefills(
            has_slot * sum(r.queued_tokens for r in self.waiting)
            + sum(r.known - r.computed for r in self.prefills()),
            first.known - first.reusable_tokens,
            first.reusable_tokens,
            slack.is_long(self.policy, first, load, self.missed_tokens, self.recent_tokens),
        )
        return slack.step_tokens(load, prefills, slack_s, self.ttft_slo_s, self.tpot_slo_s)

    def schedule_prefills(self, now):
        if not (self.prefills() or (self.waiting and len(self.running) < self.slots)):
            return
        self.reorder()
        tokens = self.allowed_tokens(now)
        token_budget = tokens + len(self.decodes())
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
        landings += [hold.until_s for hold in self.handed if hold.until_s < math.inf]
        self.wake_s = min(landings, default=math.inf)
        if self.preempted and (self.retried_s != now or not (landings or self.handed)):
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
            if not self.release_kept():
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
        # The token that ends a hand-off costs what a decode does.
        pulled = [r for r in self.running if r.chunk and r.pulling and not r.generated_tokens]
        pairs = sum(r.chunk * (r.computed - r.chunk / 2) for r in self.running if r not in pulled)
        if prefill and pace.reads_step_times(self.policy):
            step.predicted_s = step_model.step_s(self.step_load(), prefill, pairs)
        decodes, prefill = decodes + len(pulled), prefill - len(pulled)
        step.end_s = step.stall_end_s + (
            float(model.base_s(decodes + prefill))
            + model.decode_ms / 1e3 * decodes
            + model.mixed_ms / 1e3 * (decodes > 0 and prefill > 0)
            + model.pair_ms / 1e3 * pairs
            + model.kv_token_ms / 1e3 * sum(r.computed - (r in pulled) for r in self.decodes() + pulled)
        )

    def advance(self):
        """Count the step in flight as computed."""
        step, ended = self.in_flight, [r for r in self.prefills() if r.computed == r.known]
        self.steps, self.prefilled_tokens = self.steps + 1, self.prefilled_tokens + self.prefill_tokens()
        for r in self.running:
            r.computed, r.chunk = r.computed + r.decoding, 0
        for r in step.decodes + ended:
            r.generated_tokens += 1
            r.finishing = r.generated_tokens == r.output_tokens or self.prefills_only
            r.decoding = not r.finishing
            if r.decoding:
                r.window = self.decode_window
            if r.finishing or r in ended:
                step.sampled.append(r)

    def finish_step(self, now):
        if not self.is_async:
            self.advance()
        step, self.in_flight = self.in_flight, None
        if step.predicted_s:
            self.error = step_model.corrected_error(self.error, step.predicted_s, step.end_s - step.start_s)
        for r in step.decodes:
            if r in self.running:
                self.share(r, r.computed)
        for r in step.sampled:
            if self.prefills_only:
                self.hand_off(r, now)
                continue
            if math.isnan(r.first_token_s):
                r.first_token_s = now
                self.write_through(r.prompt_keys, now)
                self.tell("on_first_token", r)
            if r.finishing:
                self.finish(r, now)

    def finish(self, r, now):
        r.finish_s = r.end_s = now
        if r in self.running:
            self.rename_reply(r, now)
            self.offer(r, now)
            self.leave(r)
        missed = slack.misses_only_tpot(r, r.first_token_s, now - r.first_token_s)
        self.recent_tokens = slack.remember(self.recent_tokens, r.input_tokens)
        self.missed_tokens = slack.remember(self.missed_tokens, r.input_tokens * missed)
        self.tell("on_finish", r)

    def rename_reply(self, r, now):
        if r.reply_keys:
            first = len(r.prompt_keys)
            for key in r.keys[first:]:
                self.cache.pop(key, None)
            r.keys[first : first + len(r.reply_keys)] = r.reply_keys
            self.share(r, r.computed)
            self.write_through(r.prompt_keys + r.reply_keys, now)

    def account(self, start, end):
        """Split the time between two events, in which nothing changes, for all that await a first token."""
        step = self.in_flight or self.planned or Step(0.0)
        for r in self.requests():
            if math.isnan(r.first_token_s):
                restoring = min(max(max(step.stall_end_s, r.ready_s) - start, 0), end - start)
                rest = end - start - restoring
                pulling = min(max(r.ready_s - start, 0), end - start) * r.pulling
                r.parts["handoff_s"] += pulling
                r.parts["queue_s" if r.pulling else "restore_s"] += restoring - pulling
                if r in step.repeated:
                    r.parts["preemption_s"] += rest * step.repeated[r]
                    r.parts["prefill_s"] += rest * (1 - step.repeated[r])
                else:
                    r.parts["preemption_s" if r.evicted else "queue_s"] += rest


class Router:
    def __init__(self, cluster, instances, workload):
        self.settings, self.instances, self.workload = cluster.settings, instances, workload
        name = self.settings.router
        self.own = Rules(cluster.policy, self).own
        self.rule = router_of(name, cluster.policy, has_own_route=bool(self.own.route))
        self.index = self.settings.prefix_index or ("approximate" if name in ("llm_d", "sglang") else "exact")
        self.placed = [
            Pool(math.inf if name == "sglang" else each.hbm_bytes // each.block_bytes) for each in instances
        ]
        self.delay_s = self.settings.signal_delay_s
        if self.delay_s is None:
            self.delay_s = 0.05 * (name == "llm_d")
        self.loads, self.readings, self.routed, self.prefills = self.read(), 0, 0, 0

    def read(self):
        sent = [each.requests() + each.in_api + each.expected for each in self.instances]
        return [
            {
                "requests": len(own),
                "waiting": len(each.waiting + each.staging),
                "kv_usage": (each.hbm_bytes - each.free()) / each.hbm_bytes,
                "pending_tokens": sum(self.pending(each, r) for r in each.requests() + each.in_api),
                "active_tokens": sum(r.input_tokens % BLOCK for r in own)
                + BLOCK * len(self.active_blocks(each)),
            }
            for each, own in zip(self.instances, sent, strict=True)
        ]

    def active_blocks(self, instance):
        return {
            key for r in instance.requests() + instance.in_api + instance.expected for key in r.prompt_keys
        }

    def pending(self, instance, r):
        if self.rule not in (routing.DYNAMO, routing.CACHE_FIRST):
            return r.pending
        return r.routed_tokens * (math.isnan(r.first_token_s) and instance is (r.prefiller or r.decoder))

    def refresh(self, now):
        if self.delay_s and math.floor(now / self.delay_s) > self.readings:
            self.loads, self.readings = self.read(), math.floor(now / self.delay_s)

    def candidate(self, index, r):
        each = self.instances[index]
        stores = {
            "exact": [each.cache, each.dram.lru, each.nvme.lru],
            "approximate": [self.placed[index].lru, {}, {}],
        }
        hbm, dram, nvme = (
            min(held_prefix(store, r.keys), (r.input_tokens - 1) // BLOCK) * BLOCK
            for store in stores.get(self.index, [{}] * 3)
        )
        return SimpleNamespace(
            **self.loads[index],
            key=index,
            shared_tokens=BLOCK * held_prefix(self.active_blocks(each), r.prompt_keys),
            hbm_tokens=hbm,
            dram_tokens=max(dram - hbm, 0),
            nvme_tokens=max(nvme - max(hbm, dram), 0),
            slots=each.slots,
            token_budget=each.token_budget,
            capacity_tokens=each.hbm_bytes // each.block_bytes * BLOCK,
        )

    def pick(self, r, candidates, prefills_only, turn):
        pool = [index for index, each in enumerate(self.instances) if each.prefills_only == prefills_only]
        for index, candidate in enumerate(candidates):
            candidate.eligible = index in pool and self.instances[index].fits(r)
            if candidate.eligible and self.rule == routing.OWN:
                candidate.own_cost = self.own.route(r, candidate)
        draw = (self.workload.seed * 0x9E3779B1 + self.routed) % 2**32
        roles = prefills_only or len(pool) == len(candidates), not prefills_only
        query = routing.Query(
            r.input_tokens,
            r.session,
            draw,
            pool[turn % len(pool)],
            *roles,
        )
        if (index := routing.pick(self.rule, candidates, query)) < 0:
            return None
        self.placed[index].store(r.prompt_keys, len(r.prompt_keys))
        if self.own.on_route:
            self.own.on_route(r, candidates[index])
        return self.instances[index]

    def route(self, r, now):
        if not self.delay_s:
            self.loads = self.read()
        candidates = [self.candidate(index, r) for index in range(len(self.instances))]
        r.decoder = self.pick(r, candidates, False, self.routed)
        if r.decoder:
            r.instance = self.instances.index(r.decoder)
            hit_tokens = candidates[r.instance].hbm_tokens
            if (
                self.instances[-1].prefills_only
                and r.input_tokens - hit_tokens >= self.settings.prefill_min_tokens
            ):
                r.prefiller = self.pick(r, candidates, True, self.prefills)
                self.prefills += 1
            r.routed_tokens = (
                r.input_tokens - candidates[self.instances.index(r.prefiller or r.decoder)].hbm_tokens
            )
        self.routed += 1
        if r.prefiller:
            step_s = budget.latency_s(r.decoder.estimator, 1, r.input_tokens - 1, 0, 0)
            r.deadline_s -= r.decoder.transfer_s(r, hit_tokens // BLOCK) + step_s
            r.decoder.expected.append(r)
            r.prefiller.receive(r, now)
        elif r.decoder:
            r.decoder.receive(r, now)
        else:
            r.rejected, r.end_s = True, now


def sends(unsent, requests, workload):
    """Yield when each request is sent, and its index, if that is known yet."""
    session = range(len(requests)) if workload.session is None else workload.session
    times_s = {r.index: [r.earliest_s] for r in unsent}
    for waiting, earlier, delay_s in zip(*workload.waits, strict=True):
        if waiting in times_s:
            times_s[waiting].append(requests[earlier].end_s + delay_s)
    if workload.concurrency:
        members_s = defaultdict(list)
        for other in requests:
            members_s[session[other.index]].append(other.end_s)
        ends_s = sorted(max(each) for each in members_s.values() if not any(map(math.isnan, each)))
        for index, own_s in times_s.items():
            if session[index] >= workload.concurrency:
                own_s += ends_s[session[index] - workload.concurrency :][:1] or [math.nan]
    for index, own_s in times_s.items():
        if not any(map(math.isnan, own_s)) and max(own_s) < workload.stop_s:
            yield max(own_s), index


def make_instances(cluster, workload):
    kinds = [kind for kind in cluster.types for _ in range(kind.instances)]
    block_bytes = kinds[0].system.kv_bytes_per_token * BLOCK

    def pools(owners):
        sizes_gb = [(kind.memory.dram_gb, kind.memory.nvme_gb) for kind in owners]
        return [Pool(sum(gb * 1e9 for gb in tier) // block_bytes) for tier in zip(*sizes_gb, strict=True)]

    shared, tightest_s = pools(kinds), [min(column) for column in zip(*workload.slos, strict=True)]
    is_local = kinds[0].memory.pools == "local"
    return [Instance(cluster, kind, *(pools([kind]) if is_local else shared), *tightest_s) for kind in kinds]


def simulate(cluster, workload, specs):
    """The requests and the instances at the end."""
    instances = make_instances(cluster, workload)
    for index, each in enumerate(instances):
        each.index = index
    router = Router(cluster, instances, workload)
    requests = [Request(index, spec, workload) for index, spec in enumerate(specs)]
    sessions = len(requests) if workload.session is None else max(workload.session) + 1
    ends_first = len(workload.waits.request) > 0 or (workload.concurrency or math.inf) < sessions
    ends_first |= instances[-1].prefills_only
    unsent, now, due = list(requests), 0.0, None
    while True:
        instance = min(instances, key=lambda each: (each.wake_s, not (ends_first and each.ends_early())))
        due = due or min(sends(unsent, requests, workload), default=(math.inf,))
        in_api = {(r.arrival_s, r.index): each for each in instances for r in each.in_api}
        coming = min([due, *in_api])
        then, now = now, min(instance.wake_s, coming[0])
        if now == math.inf:
            return requests, instances
        router.refresh(now)
        for each in instances:
            each.account(then, now)
            each.now = now
        if ends_first and instance.ends_early() and instance.wake_s == now:
            instance.finish_step(now)
            due = None
        elif coming[0] == now and coming != due:
            in_api[coming].in_api.remove(requests[coming[1]])
            in_api[coming].arrive(requests[coming[1]], now)
            due = None
        elif due[0] == now:
            r, due = requests[due[1]], None
            r.sent_s, r.arrival_s, r.deadline_s = now, now, now + r.slo_s
            router.route(r, now)
            unsent.remove(r)
        else:
            instance.wake(now)
