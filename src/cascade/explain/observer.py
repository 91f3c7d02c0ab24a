"""Turns one instance's state, as it is after each of its events, into a Track."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cascade.explain import decisions
from cascade.explain.decisions import Change
from cascade.explain.recording import Decision, Life, Phase, Sample, Span, Step, Track, Transfer
from cascade.policy import restore
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.sim import admission, hbm, queues
from cascade.sim.records import NONE
from cascade.sim.state import Request, Sim
from cascade.traces.tree import BLOCK_TOKENS

Mark = tuple[float, Phase | None]  # when a phase begins. After a request's last one comes None


class Observer:
    """Make it before the first arrival. With `only`, it follows no other request."""

    def __init__(self, sim: Sim, index: int, only: int | None) -> None:
        self.sim, self.only, self.track = sim, only, Track()
        self.instance = sim.instances[index]
        self.links = {"DRAM": self.instance.dram_link, "NVMe": self.instance.nvme_link}
        self.hbm_blocks = hbm.free_blocks(self.instance)
        # An event changes few of the requests, and comparing their rows as plain words finds those fast.
        self.dtype = np.asarray(sim.requests).dtype
        self.words = np.asarray(sim.requests).view(np.uint64).reshape(len(sim.requests), -1)
        self.followed: NDArray[np.intp] = np.zeros(0, np.intp)
        self.last_words = self.words[self.followed]
        self.prefilling: list[int] = []
        self.marks: dict[int, list[Mark]] = defaultdict(list)
        self.decisions: dict[int, list[Decision]] = defaultdict(list)

    def begin(self, now_s: float, wake_s: float, routed: NDArray[np.intp]) -> None:
        """Take up what is under way. `routed` holds the requests that have come to this instance."""
        self._see_step(now_s, wake_s)
        self._follow(routed[np.isnan(self.sim.requests["finish_s"][routed])], now_s)
        # A blocking restore books the DRAM link at once, but uses it only after its hop from NVMe.
        dram_s = now_s if self.sim.policy.background_restore else max(now_s, self.links["NVMe"].free_s)
        for name, start_s in (("NVMe", now_s), ("DRAM", dram_s)):
            if self.links[name].free_s > start_s:
                self.track.transfers[name].append(Transfer(start_s, self.links[name].free_s, {}))

    def arrival(self, r: int, now_s: float) -> None:
        self._sample(now_s)
        if self._follow(np.array([r]), now_s):
            request = self._record(self.words[r].copy())
            self._see_transfers("NVMe", {r: request.nvme_tokens})
            self.decisions[r] += decisions.on_arrival(self.sim, self.instance, request, now_s)

    def wake(self, now_s: float, wake_s: float) -> None:
        """The instance has ended a step or a wait, and begun the next."""
        was_prefilling = self.prefilling
        self._see_step(now_s, wake_s)
        words = self.words[self.followed]
        changed = np.flatnonzero((words != self.last_words).any(axis=1))
        changes = {}
        for row, r in zip(changed.tolist(), self.followed[changed].tolist(), strict=True):
            before, after = self._record(self.last_words[row]), self._record(words[row])
            changes[r] = Change(before, after, r in was_prefilling or before.decoding, r in self.prefilling)
            self.decisions[r] += decisions.on_wake(self.sim, changes[r], now_s)
            self._mark(r, now_s)
        self.last_words = words
        if changes:
            moved = {r: (after, before) for r, (before, after, *_) in changes.items()}
            self._see_transfers(
                "DRAM", {r: a.restored_tokens - b.restored_tokens for r, (a, b) in moved.items()}
            )
            self._see_transfers("NVMe", {r: a.nvme_tokens - b.nvme_tokens for r, (a, b) in moved.items()})
            unfinished = np.isnan(self.sim.requests["finish_s"][self.followed])
            self.followed, self.last_words = self.followed[unfinished], words[unfinished]

    def finish(self, end_s: float) -> Track:
        for r, marks in self.marks.items():
            self.track.lives[r] = Life(list(_spans(marks, end_s)), self.decisions[r])
        return self.track

    def _record(self, words: NDArray[np.uint64]) -> Request:
        request: Request = words.view(self.dtype)[0]
        return request

    def _follow(self, requests: NDArray[np.intp], now_s: float) -> bool:
        requests = requests if self.only is None else requests[requests == self.only]
        self.followed = np.concatenate([self.followed, requests])
        self.last_words = np.concatenate([self.last_words, self.words[requests]])
        for r in requests.tolist():
            self._mark(r, now_s)
        return len(requests) > 0

    def _see_step(self, now_s: float, wake_s: float) -> None:
        sim, instance, steps = self.sim, self.instance, self.track.steps
        self.prefilling, r = [], int(instance.prefilling.first)
        while r != NONE:
            self.prefilling.append(r)
            r = int(sim.watched_links[r].next)
        if steps and steps[-1].end_s > now_s:  # an arrival cut an idle spell short
            steps[-1] = steps[-1]._replace(end_s=now_s)
        chunks = {r: tokens for r in self.prefilling if (tokens := int(sim.requests[r].scheduled_tokens))}
        lacking = {tier: lack for tier in (TIER_1, TIER_2) if (lack := self._lack(tier, now_s))}
        compute_start_s = max(float(instance.compute_start_s), now_s)
        steps.append(Step(now_s, compute_start_s, wake_s, int(instance.decoding.count), chunks, lacking))
        self._sample(now_s)

    def _lack(self, tier: int, now_s: float) -> str | None:
        """What keeps the head of a tier's queue out, once the step is set."""
        sim, instance = self.sim, self.instance
        head = queues.waiting(instance, tier).top
        if head == NONE:
            return None
        if not admission.has_slot(sim, instance, tier):
            return "no slot for its tier"
        if tier == TIER_1:
            full = instance.tier1_blocked
        else:  # nobody is evicted for Tier 2, so this only asks
            full = not admission.make_room(sim, instance, sim.requests[head], now_s)
        return "no room in HBM" if full or instance.preempted else None

    def _sample(self, now_s: float) -> None:
        instance = self.instance
        counts = (instance.tier1.count, instance.tier2.count, instance.staging.count, instance.num_running)
        tier1, tier2, staging, running = map(int, counts)
        held, cached = self.hbm_blocks - hbm.free_blocks(instance), instance.evictable_blocks
        shares = float(held / self.hbm_blocks), float(cached / self.hbm_blocks)
        self.track.samples.append(Sample(now_s, tier1, tier2, staging, running, *shares))

    def _see_transfers(self, name: str, tokens: dict[int, int]) -> None:
        """Those that one event queued on a link are kept as one, which ends when the link is next free."""
        if moved := {r: int(count) for r, count in tokens.items() if count}:
            link, token_bytes = self.links[name], self.sim.settings.block_bytes / BLOCK_TOKENS
            path = restore.Path(link.latency_s, link.s_per_byte)
            busy_s = sum(restore.transfer_s(path, count * token_bytes) for count in moved.values())
            self.track.transfers[name].append(Transfer(link.free_s - busy_s, link.free_s, moved))

    def _mark(self, r: int, now_s: float) -> None:
        """What was foreseen at an earlier event gives way to what is known now."""
        marks = self.marks[r]
        while marks and marks[-1][0] >= now_s:
            marks.pop()
        for time_s, phase in self._phases_from(r, now_s):
            if not marks or marks[-1][1] != phase:
                marks.append((time_s, phase))

    def _phases_from(self, r: int, now_s: float) -> list[Mark]:
        request = self.sim.requests[r]
        if not math.isnan(request.finish_s):
            return [(now_s, None)]
        if request.decoding:
            return [(now_s, Phase.DECODE)]
        if request.scheduled_tokens:
            first, until_s, then = Phase.STALLED, self.instance.compute_start_s, Phase.PREFILL
        elif r in self.prefilling:
            first, until_s, then = Phase.RESTORING, request.ready_s, Phase.OVERTAKEN
        else:
            waiting = Phase.TIER_1 if request.tier == TIER_1 else Phase.TIER_2
            first, until_s, then = Phase.STAGING, request.ready_s, waiting
        return [(now_s, first), (float(until_s), then)] if until_s > now_s else [(now_s, then)]


def _spans(marks: Iterable[Mark], end_s: float) -> Iterator[Span]:
    for (start_s, phase), (next_s, _) in pairwise([*marks, (end_s, None)]):
        if phase and start_s < end_s:
            yield Span(phase, start_s, min(next_s, end_s))
