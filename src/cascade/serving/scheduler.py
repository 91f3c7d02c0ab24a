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
from cascade.serving.adapter import VllmAdapter
from cascade.serving.metrics import shared_metrics
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState
from cascade.serving.restores import Restores
from cascade.serving.settings import load_settings
from cascade.serving.step_plan import StepPlan
from cascade.serving.targets import read_target
from cascade.serving.token_budget import TokenBudget

log = logging.getLogger("vllm.cascade")  # under vLLM's logger, to share its handlers


class Scheduler(StockScheduler):
    """vLLM's scheduler under the policy of the scheduler.json that --additional-config names."""

    clock = staticmethod(time.time)  # the clock of Request.arrival_time

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        compatibility.check_interface(self, StockScheduler)
        compatibility.check_options(self, isinstance(self, StockAsyncScheduler))
        self.settings = load_settings(self.vllm_config.additional_config)
        self.metrics = shared_metrics()
        self.metrics.declare(self.settings.classes)
        self.queues = Queues(self.settings, self.settings.switches(self._report_mistake), self.metrics)
        self.adapter = VllmAdapter(self)
        self.restores = Restores(self.settings, self.adapter, self.queues)
        self._token_budget = TokenBudget(self.settings, self.queues, self.max_num_scheduled_tokens)
        self._numbers = count()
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
        for state in self.queues.started.copy():
            if not self.adapter.in_prefill(state.request):
                state.prefilled = True
                self.queues.started.remove(state)
        if self.pause_state != PauseState.UNPAUSED:
            return super().schedule(*args, **kwargs)

        plan = self._plan()
        self._hand_over(plan)
        output = super().schedule(*args, **kwargs)
        self._after_step(plan, output)
        return output

    def get_request_counts(self) -> tuple[int, int]:
        running, waiting = super().get_request_counts()
        return running, waiting + len(self.adapter.withheld)

    # The hooks inside vLLM's step.

    def _reserve_prefill_lookahead(self, request: Request, num_computed_tokens: int, tokens: int) -> int:
        """Cap a chunk at its planned share. vLLM calls this last, and at 0 skips the request but keeps its blocks."""
        if request in self._shares:
            tokens = min(tokens, self._shares[request])
        if self.num_prefill_lookahead > 1:
            tokens = super()._reserve_prefill_lookahead(request, num_computed_tokens, tokens)
        return tokens

    def _get_local_prefix_cache_hit(self, request: Request, max_cache_hit_length: int | None = None) -> Any:
        """Cap the prefix hit at the planned one, since a longer hit could leave part of the share unused."""
        if request in self._shares:
            planned = self.queues.states[request].hbm_hit_tokens
            max_cache_hit_length = (
                planned if max_cache_hit_length is None else min(planned, max_cache_hit_length)
            )
        return super()._get_local_prefix_cache_hit(request, max_cache_hit_length)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self.adapter.withheld.discard(request)
        if state := self.queues.states.pop(request, None):
            self.queues.forget(state)
            self.restores.forget(state)
        return super()._free_request(request, *args, **kwargs)

    # One step.

    def _plan(self) -> StepPlan:
        queues = self.queues
        decodes, finishing = self.running.copy(), self.adapter.finishing()
        for request in finishing:
            decodes.remove(request)
        for state in queues.started:
            if state.request.status == RequestStatus.RUNNING:
                decodes.remove(state.request)
            else:
                self.adapter.is_ready(state.request)  # notices that its restore has landed
        queues.now_s = self.clock()
        queues.set_load(decodes)
        self._token_budget.advance(self._prefilled)
        self.restores.finish_arrivals()
        queues.review_budgets()
        plan = StepPlan(self.adapter, queues, self.restores, decodes, finishing)
        plan.build(self._token_budget, started_first=self._declined or not queues.policy.overtake)
        return plan

    def _hand_over(self, plan: StepPlan) -> None:
        """Fix each prefill's share of the step, and show vLLM the waiting requests that have one."""
        self._shares = {state.request: plan.chunks.get(state, 0) for state in self.queues.started}
        # Should vLLM drop a restore that the connector offered, this token starts the request without it.
        self._shares |= {state.request: 1 for state in plan.loads if state in self.queues.started}
        for state in (*plan.loads, *plan.chunks):
            # A load that was evicted later in the plan has no share.
            if state.request in self.adapter.withheld and state.request in self._shares:
                self.adapter.hand_over(state.request)

    def _after_step(self, plan: StepPlan, output: SchedulerOutput) -> None:
        """Take back what vLLM did not schedule, and note what the next step must know of this one."""
        self._take_waiting()
        # vLLM can turn a chunk down for reasons of its own, such as --max-loras. If it turned down all,
        # the started prefills go first in the next step, or they might wait on a request that waits on them.
        self._prefilled = any(
            state.request.request_id in output.num_scheduled_tokens for state in plan.chunks
        )
        self._declined = bool(plan.chunks) and not self._prefilled and not output.preempted_req_ids
        if len(self.queues.waiting[TIER_2]) != self._tier2_waiting:
            self._tier2_waiting = len(self.queues.waiting[TIER_2])
            self.metrics.tier2_waiting.set(self._tier2_waiting)

    # Requests on their way into the plug-in's queues.

    def _take_waiting(self) -> None:
        """Move what is new, preempted or turned down from vLLM's queue into the plug-in's."""
        for request in self.adapter.take_waiting():
            if state := self.queues.states.get(request):
                self.queues.requeue(state, self.adapter.hbm_hit_tokens(request))
            else:
                self.restores.arrive(self._new_state(request))

    def _new_state(self, request: Request) -> RequestState:
        params = request.sampling_params
        target = read_target(self.settings, params.extra_args if params else None)
        if key := target.invalid_key:
            self.metrics.invalid_requests.labels(key).inc()
            self._warn_once(key, f"A request's {key} cannot be used, so it gets the default class.")
        arrival_s, tokens = request.arrival_time, request.num_prompt_tokens
        state = RequestState(
            request, next(self._numbers), target.class_name, arrival_s, arrival_s + target.ttft_s, tokens
        )
        self.queues.states[request] = state
        return state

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
    """The same scheduler for vLLM's async scheduling, which is its default on GPUs."""
