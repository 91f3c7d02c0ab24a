"""The scheduler's side of the KV connectors: lookups on arrival, and how much a budget can restore (Eq. 7)."""

import logging
from collections.abc import Callable

from vllm.v1.request import Request, RequestStatus

from cascade.config.links import Link
from cascade.policy import restore
from cascade.serving.adapter import VllmAdapter
from cascade.serving.compatibility import skips_restores
from cascade.serving.connector import BudgetConnector, Found
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState
from cascade.serving.settings import PluginSettings

log = logging.getLogger("vllm.cascade")


class _BusyLink:
    """A link whose transfers queue. Each is taken to last its modelled time (Eq. 6), unless it ends sooner."""

    def __init__(self, link: Link, in_transit: Callable[[RequestState], bool]) -> None:
        self._idle = restore.link(link.latency_ms, link.gb_s)
        self._in_transit = in_transit
        self._ends_s: dict[RequestState, float] = {}

    def path(self, now_s: float) -> restore.Path:
        self._ends_s = {
            state: end_s for state, end_s in self._ends_s.items() if end_s > now_s and self._in_transit(state)
        }
        wait_s = max(self._ends_s.values(), default=now_s) - now_s
        return restore.in_series(restore.Path(wait_s, 0.0), self._idle)

    def occupy(self, state: RequestState, size_bytes: float, now_s: float) -> None:
        end_s = now_s + restore.transfer_s(self.path(now_s), size_bytes)  # `path` replaces the dict
        self._ends_s[state] = end_s


class Restores:
    """Looks requests up below HBM, and is the `RestoreBudget` of a connector of Cascade's."""

    def __init__(self, settings: PluginSettings, vllm: VllmAdapter, queues: Queues) -> None:
        self._vllm = vllm
        self._queues = queues
        self._connector = vllm.connector
        self._token_bytes = settings.kv_bytes_per_token
        self._dram = _BusyLink(settings.dram, _is_loading)
        self._nvme = _BusyLink(settings.nvme, lambda state: state.staged_tokens > 0)
        self._arriving: dict[RequestState, None] = {}
        policy = self._queues.policy
        self._looks_up_on_arrival = False
        if isinstance(self._connector, BudgetConnector):
            self._connector.restores = self
            self._looks_up_on_arrival = policy.stage_on_arrival or policy.demote_on_arrival
        elif self._connector is not None and policy.bound_restore:
            log.warning(
                "%s is not one of Cascade's, so restores are not bounded.", type(self._connector).__name__
            )

    def arrive(self, state: RequestState) -> None:
        """Queue a new request, once it is known how much of it is cached."""
        if self._looks_up_on_arrival:
            self._arriving[state] = None
        else:
            self._queues.arrive(state, self.cached_tokens(state.request))

    def cached_tokens(self, request: Request) -> int:
        """Return how many tokens of a waiting request need no compute here, without asking the connector."""
        if self._connector is not None and self._vllm.is_prefilled_elsewhere(request):
            return int(request.num_tokens) - 1
        return self._vllm.hbm_hit_tokens(request)

    def finish_arrivals(self) -> None:
        """Queue the new requests whose lookup has ended. Call it in each step: only then may a connector be asked."""
        for state in list(self._arriving):
            request = state.request
            hit_tokens = self._vllm.hbm_hit_tokens(request)
            if (found := self._connector.find(request, hit_tokens)) is None:
                continue
            del self._arriving[state]
            self._queues.arrive(state, _reusable_tokens(request, hit_tokens, found))
            if found.nvme_tokens and state.admitted and self._queues.policy.stage_on_arrival:
                self.match(request, hit_tokens)

    def forget(self, state: RequestState) -> None:
        self._arriving.pop(state, None)
        state.staged_tokens = 0

    def match(self, request: Request, hit_tokens: int) -> tuple[int | None, bool]:
        """Return the tokens that the connector will restore (None until it knows), and if in the background."""
        if self._connector is None:
            return 0, False
        tokens, in_background = self._connector.get_num_new_matched_tokens(request, hit_tokens)
        return (0, False) if skips_restores(request) else (tokens, in_background)

    def affordable_tokens(self, request: Request, hit_tokens: int, found: Found, chunk_tokens: int) -> int:
        state, queues = self._queues.states[request], self._queues
        queues.estimate(state, _reusable_tokens(request, hit_tokens, found))
        dram_chunks, nvme_chunks = restore.plan_restore(
            restore.restore_budget_s(queues.policy, state, queues.now_s),
            chunk_tokens * self._token_bytes,
            -(-found.dram_tokens // chunk_tokens),
            -(-found.nvme_tokens // chunk_tokens),
            self._dram.path(queues.now_s),
            self._nvme.path(queues.now_s),
        )
        state.found_tokens = sum(found)
        # A chunk that HBM holds in part is moved whole.
        tokens = (dram_chunks + nvme_chunks) * chunk_tokens - hit_tokens % chunk_tokens
        if nvme_chunks and hit_tokens + tokens > state.staged_tokens:
            state.staged_tokens = hit_tokens + tokens
            self._nvme.occupy(state, nvme_chunks * chunk_tokens * self._token_bytes, queues.now_s)
        # The budget paid for both hops when the read from NVMe began, so the hop to HBM is not charged again.
        return max(tokens, min(state.staged_tokens - hit_tokens, found.dram_tokens), 0)

    def begin(self, request: Request, restored_tokens: int) -> None:
        state, metrics = self._queues.states[request], self._queues.metrics
        if restored_tokens:
            self._dram.occupy(state, restored_tokens * self._token_bytes, self._queues.now_s)
        if state.found_tokens:
            recomputed_tokens = max(state.found_tokens - restored_tokens, 0)
            decision = "none" if not restored_tokens else "part" if recomputed_tokens else "all"
            metrics.restore_decisions.labels(decision).inc()
            metrics.restore_tokens.labels("restored").inc(restored_tokens)
            metrics.restore_tokens.labels("recomputed").inc(recomputed_tokens)
        state.found_tokens = state.staged_tokens = 0


def _is_loading(state: RequestState) -> bool:
    return bool(state.request.status == RequestStatus.WAITING_FOR_REMOTE_KVS)


def _reusable_tokens(request: Request, hit_tokens: int, found: Found) -> int:
    """Count all that was found as needing no compute. The time to move it is charged to the budget later."""
    known_tokens: int = request.num_tokens
    return min(hit_tokens + sum(found), known_tokens - 1)
