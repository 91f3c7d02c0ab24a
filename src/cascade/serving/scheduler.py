"""The classes for --scheduler-cls.

Requests wait in the plug-in's queues. Before each step it plans the prefill chunks, hands vLLM just the
waiting requests that get one, and holds each prefill to its share. vLLM does everything else.
"""

import logging
import os
import time
from itertools import count
from typing import Any

from cascade.serving import compatibility

try:
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler as StockAsyncScheduler
    from vllm.v1.core.sched.interface import PauseState
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler
    from vllm.v1.request import Request, RequestStatus
except ImportError as error:
    raise compatibility.unsupported("vllm", str(error)) from error

from cascade.errors import InputError
from cascade.policy.tiers import TIER_2
from cascade.serving.metrics import shared_metrics
from cascade.serving.pacer import Pacer
from cascade.serving.queues import Queues
from cascade.serving.restores import Restores
from cascade.serving.settings import load_settings
from cascade.serving.step_plan import StepPlan
from cascade.serving.targets import read_target
from cascade.serving.ticket import Ticket

log = logging.getLogger("vllm.cascade")  # under vLLM's logger, to share its handlers

# A request is in the last two from when its restore lands until vLLM runs it.
_RESTORING = (RequestStatus.WAITING_FOR_REMOTE_KVS, RequestStatus.WAITING, RequestStatus.PREEMPTED)


class Scheduler(StockScheduler):
    clock = staticmethod(time.time)  # the clock of Request.arrival_time

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        compatibility.check_interface(self, StockScheduler)
        compatibility.check_options(self, isinstance(self, StockAsyncScheduler))
        self.settings = load_settings(self.vllm_config.additional_config)
        self.metrics = shared_metrics()
        self.metrics.declare(self.settings.classes)
        self.queues = Queues(self.settings, self.settings.switches(self._report_mistake), self.metrics)
        self.pacer = Pacer(self.settings, self.queues, self.max_num_scheduled_tokens)
        self.tickets: dict[Request, Ticket] = {}
        self.restores = Restores(self)
        self._numbers = count()
        self._withheld: set[Request] = set()  # waiting, but in none of vLLM's queues
        self._shares: dict[Request, int] = {}  # of this step's tokens, for every started prefill
        self._declined = self._prefilled = False
        self._tier2_waiting = 0
        self._warned: set[str] = set()
        self._log_start()

    def add_request(self, request: Request) -> None:
        super().add_request(request)
        self._take_waiting()

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        self._take_waiting()
        self._shares = {}
        self.queues.started = [ticket for ticket in self.queues.started if self._in_prefill(ticket.request)]
        if self.pause_state != PauseState.UNPAUSED:
            return super().schedule(*args, **kwargs)

        plan = self._plan()
        self._hand_over(plan)
        output = super().schedule(*args, **kwargs)
        self._settle(plan, output)
        return output

    def get_request_counts(self) -> tuple[int, int]:
        running, waiting = super().get_request_counts()
        return running, waiting + len(self._withheld)

    # What the plan asks of vLLM.

    def is_ready(self, request: Request) -> bool:
        """False while its grammar compiles, its KV loads, or output from before a preemption is due."""
        stale = request.num_stale_output_tokens and not request.drop_stale_output
        return self._handle_blocked_waiting_request(request) and not stale

    def hbm_hit_tokens(self, request: Request) -> int:
        tokens: int = self.kv_cache_manager.get_computed_blocks(request)[1]
        return tokens

    def remaining_blocks(self, request: Request) -> int:
        blocks: int = self._request_remaining_blocks(request)
        return blocks

    def can_preempt(self, request: Request) -> bool:
        if request.status == RequestStatus.RUNNING:
            freeing = self.connector is not None and self.connector.has_pending_block_frees()
            return not freeing and self._request_blocks_can_be_freed(request)
        return request in self._withheld

    def preempt(self, ticket: Ticket) -> None:
        if ticket.request.status == RequestStatus.RUNNING:
            self.metrics.preemptions.labels("decode" if ticket.generated_tokens else "prefill").inc()
            self.running.remove(ticket.request)
            self._preempt_request(ticket.request, time.monotonic(), self.requires_kv_delivery)
            self._take_waiting()
        else:  # dispatched but given no chunk yet, so it loses only its place
            self.metrics.preemptions.labels("dispatched").inc()
            ticket.preemptions += 1
            self._requeue(ticket)

    # The hooks inside vLLM's step.

    def _reserve_prefill_lookahead(self, request: Request, num_computed_tokens: int, tokens: int) -> int:
        """vLLM's last word on a chunk's size. At 0 it skips the request, which keeps its blocks."""
        if request in self._shares:
            tokens = min(tokens, self._shares[request])
        if self.num_prefill_lookahead > 1:
            tokens = super()._reserve_prefill_lookahead(request, num_computed_tokens, tokens)
        return tokens

    def _get_local_prefix_cache_hit(self, request: Request, max_cache_hit_length: int | None = None) -> Any:
        """Hold the hit to the plan's. A longer one could leave part of the request's share unused."""
        if request in self._shares:
            planned = self.tickets[request].hbm_hit_tokens
            max_cache_hit_length = (
                planned if max_cache_hit_length is None else min(planned, max_cache_hit_length)
            )
        return super()._get_local_prefix_cache_hit(request, max_cache_hit_length)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._withheld.discard(request)
        if ticket := self.tickets.pop(request, None):
            self.queues.forget(ticket)
            self.restores.forget(ticket)
        return super()._free_request(request, *args, **kwargs)

    # One step.

    def _in_prefill(self, request: Request) -> bool:
        """From 0.35, vLLM does not count a request among its prefills until its restore has landed."""
        return request in self._inflight_prefills or request in self._withheld or request.status in _RESTORING

    def _plan(self) -> StepPlan:
        queues = self.queues
        decodes = self.running.copy()
        for ticket in queues.started:
            if ticket.request.status == RequestStatus.RUNNING:
                decodes.remove(ticket.request)
            else:
                self.is_ready(ticket.request)  # notices that its restore has landed
        queues.now_s = self.clock()
        queues.set_load(decodes)
        self.pacer.advance(self._prefilled)
        self.restores.finish_arrivals()
        queues.review_budgets()
        plan = StepPlan(self, decodes)
        plan.build(started_first=self._declined or not queues.policy.overtake)
        return plan

    def _hand_over(self, plan: StepPlan) -> None:
        self._shares = {ticket.request: plan.chunks.get(ticket, 0) for ticket in self.queues.started}
        # Should vLLM drop a restore that the connector offered, this token starts the request without it.
        self._shares |= {ticket.request: 1 for ticket in plan.loads if ticket in self.queues.started}
        for ticket in (*plan.loads, *plan.chunks):
            # A load that was evicted later in the plan has no share.
            if ticket.request in self._withheld and ticket.request in self._shares:
                self._withheld.remove(ticket.request)
                self.waiting.add_request(ticket.request)

    def _settle(self, plan: StepPlan, output: SchedulerOutput) -> None:
        self._take_waiting()
        # vLLM can turn a chunk down for reasons of its own, such as --max-loras. If it turned down all,
        # the started prefills go first in the next step, or they might wait on a request that waits on them.
        self._prefilled = any(
            ticket.request.request_id in output.num_scheduled_tokens for ticket in plan.chunks
        )
        self._declined = bool(plan.chunks) and not self._prefilled and not output.preempted_req_ids
        if len(self.queues.waiting[TIER_2]) != self._tier2_waiting:
            self._tier2_waiting = len(self.queues.waiting[TIER_2])
            self.metrics.tier2_waiting.set(self._tier2_waiting)

    # Requests on their way into the plug-in's queues.

    def _take_waiting(self) -> None:
        """Empty vLLM's queue of what is new, preempted or turned down."""
        while self.waiting:
            request = self.waiting.pop_request()
            self._withheld.add(request)
            if ticket := self.tickets.get(request):
                ticket.preemptions = max(ticket.preemptions, request.num_preemptions)
                self._requeue(ticket)
            else:
                self.restores.arrive(self._new_ticket(request))

    def _requeue(self, ticket: Ticket) -> None:
        self.queues.forget(ticket)
        self.queues.estimate(ticket, self.hbm_hit_tokens(ticket.request))
        self.queues.enqueue(ticket)

    def _new_ticket(self, request: Request) -> Ticket:
        params = request.sampling_params
        target = read_target(self.settings, params.extra_args if params else None)
        if key := target.invalid_key:
            self.metrics.invalid_requests.labels(key).inc()
            self._warn_once(key, f"A request's {key} cannot be used, so it gets the default class.")
        arrival_s, tokens = request.arrival_time, request.num_prompt_tokens
        ticket = Ticket(
            request, next(self._numbers), target.class_name, arrival_s, arrival_s + target.ttft_s, tokens
        )
        self.tickets[request] = ticket
        return ticket

    def _report_mistake(self, error: InputError) -> None:
        self.metrics.policy_errors.inc()
        self._warn_once("policy", f"{error}. The rule's answer is taken as 0.")

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s Others are counted.", message)

    def _log_start(self) -> None:
        settings = self.settings
        log.info("Cascade runs the %s policy for: %s.", settings.policy.name, ", ".join(settings.classes))
        if not compatibility.is_tested():
            log.warning("Cascade is not tested on this release of vLLM, though all that it uses is there.")
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            log.warning(
                "Set PROMETHEUS_MULTIPROC_DIR to an empty folder to see Cascade's metrics in /metrics."
            )
        if self.queues.estimator.token_budget != self.max_num_scheduled_tokens:
            log.warning(
                "Cascade's settings are for steps of %d tokens, but --max-num-batched-tokens is %d.",
                self.queues.estimator.token_budget,
                self.max_num_scheduled_tokens,
            )


class AsyncScheduler(Scheduler, StockAsyncScheduler):
    """For vLLM's async scheduling, which is its default on GPUs."""
