"""The scheduler's side of the KV connectors: lookups on arrival, and the bound of Eq. 7."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from vllm.v1.request import Request, RequestStatus

from cascade.policy import restore
from cascade.serving.compatibility import skips_restores
from cascade.serving.connector import BudgetConnector, Found
from cascade.serving.settings import Link
from cascade.serving.ticket import Ticket

if TYPE_CHECKING:
    from cascade.serving.scheduler import Scheduler

log = logging.getLogger("vllm.cascade")


class _BusyLink:
    """A link and its transfers. Each ends when Eq. 6 says, unless it is seen to end sooner."""

    def __init__(self, link: Link, in_transit: Callable[[Ticket], bool]) -> None:
        self._idle = restore.link(link.latency_ms, link.gb_s)
        self._in_transit = in_transit
        self._ends_s: dict[Ticket, float] = {}

    def path(self, now_s: float) -> restore.Path:
        self._ends_s = {
            ticket: end_s
            for ticket, end_s in self._ends_s.items()
            if end_s > now_s and self._in_transit(ticket)
        }
        wait_s = max(self._ends_s.values(), default=now_s) - now_s
        return restore.in_series(restore.Path(wait_s, 0.0), self._idle)

    def occupy(self, ticket: Ticket, size_bytes: float, now_s: float) -> None:
        end_s = now_s + restore.transfer_s(self.path(now_s), size_bytes)  # `path` replaces the dict
        self._ends_s[ticket] = end_s


class Restores:
    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self._queues = scheduler.queues
        self._connector = scheduler.connector
        self._token_bytes = scheduler.settings.kv_bytes_per_token
        self._dram = _BusyLink(scheduler.settings.dram, _is_loading)
        self._nvme = _BusyLink(scheduler.settings.nvme, lambda ticket: ticket.staged_tokens > 0)
        self._arriving: dict[Ticket, None] = {}
        policy = self._queues.policy
        self._looks_up_on_arrival = False
        if isinstance(self._connector, BudgetConnector):
            self._connector.restores = self
            self._looks_up_on_arrival = policy.stage_on_arrival or policy.demote_on_arrival
        elif self._connector is not None and policy.bound_restore:
            log.warning(
                "%s is not one of Cascade's, so restores are not bounded.", type(self._connector).__name__
            )

    def arrive(self, ticket: Ticket) -> None:
        """Queue a new request, once it is known how much of it is cached."""
        if self._looks_up_on_arrival:
            self._arriving[ticket] = None
        else:
            self._queues.arrive(ticket, self._scheduler.hbm_hit_tokens(ticket.request))

    def finish_arrivals(self) -> None:
        """Connectors may be asked only during a step, and may take several to answer."""
        for ticket in list(self._arriving):
            request = ticket.request
            hit_tokens = self._scheduler.hbm_hit_tokens(request)
            if (found := self._connector.find(request, hit_tokens)) is None:
                continue
            del self._arriving[ticket]
            self._queues.arrive(ticket, _reusable_tokens(request, hit_tokens, found))
            if found.nvme_tokens and self._queues.policy.stage_on_arrival:
                self.match(request, hit_tokens)

    def forget(self, ticket: Ticket) -> None:
        self._arriving.pop(ticket, None)
        ticket.staged_tokens = 0

    def match(self, request: Request, hit_tokens: int) -> tuple[int | None, bool]:
        """The tokens that any connector will restore, or None for "not yet", and if in the background."""
        if self._connector is None:
            return 0, False
        tokens, in_background = self._connector.get_num_new_matched_tokens(request, hit_tokens)
        return (0, False) if skips_restores(request) else (tokens, in_background)

    def affordable_tokens(self, request: Request, hit_tokens: int, found: Found, chunk_tokens: int) -> int:
        """How much of `found` to restore, in the connector's chunks. Its NVMe hop begins on this answer."""
        ticket, queues = self._scheduler.tickets[request], self._queues
        queues.estimate(ticket, _reusable_tokens(request, hit_tokens, found))
        dram_chunks, nvme_chunks = restore.plan_restore(
            restore.restore_budget_s(queues.policy, ticket, queues.now_s),
            chunk_tokens * self._token_bytes,
            -(-found.dram_tokens // chunk_tokens),
            -(-found.nvme_tokens // chunk_tokens),
            self._dram.path(queues.now_s),
            self._nvme.path(queues.now_s),
        )
        ticket.found_tokens = sum(found)
        # A chunk that HBM holds in part is moved whole.
        tokens = (dram_chunks + nvme_chunks) * chunk_tokens - hit_tokens % chunk_tokens
        if nvme_chunks and hit_tokens + tokens > ticket.staged_tokens:
            ticket.staged_tokens = hit_tokens + tokens
            self._nvme.occupy(ticket, nvme_chunks * chunk_tokens * self._token_bytes, queues.now_s)
        # Eq. 7 charged both hops when staging began, so the last hop is not put to it again.
        return max(tokens, min(ticket.staged_tokens - hit_tokens, found.dram_tokens), 0)

    def begin(self, request: Request, restored_tokens: int) -> None:
        """vLLM has admitted the request, and the last hop starts."""
        ticket, metrics = self._scheduler.tickets[request], self._scheduler.metrics
        if restored_tokens:
            self._dram.occupy(ticket, restored_tokens * self._token_bytes, self._queues.now_s)
        if ticket.found_tokens:
            recomputed_tokens = max(ticket.found_tokens - restored_tokens, 0)
            decision = "none" if not restored_tokens else "part" if recomputed_tokens else "all"
            metrics.restore_decisions.labels(decision).inc()
            metrics.restore_tokens.labels("restored").inc(restored_tokens)
            metrics.restore_tokens.labels("recomputed").inc(recomputed_tokens)
        ticket.found_tokens = ticket.staged_tokens = 0


def _is_loading(ticket: Ticket) -> bool:
    return bool(ticket.request.status == RequestStatus.WAITING_FOR_REMOTE_KVS)


def _reusable_tokens(request: Request, hit_tokens: int, found: Found) -> int:
    """As if all that was found were free: Eq. 7 charges for it."""
    known_tokens: int = request.num_tokens
    return min(hit_tokens + sum(found), known_tokens - 1)
