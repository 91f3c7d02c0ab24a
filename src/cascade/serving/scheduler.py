"""The classes for --scheduler-cls.

Requests wait in the plug-in's queues. Before each step it plans the prefill chunks, hands vLLM just the
waiting requests that get one, and holds each prefill to its share. vLLM does everything else.
"""

import logging
import math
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
from cascade.policy.own import OwnRules
from cascade.policy.own_file import PolicyFile
from cascade.policy.switches import switches
from cascade.policy.tiers import TIER_2
from cascade.serving.adapter import VllmAdapter
from cascade.serving.loras import Loras
from cascade.serving.metrics import shared_metrics
from cascade.serving.own_rules import FileRules
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState
from cascade.serving.restores import Restores
from cascade.serving.server_check import differences
from cascade.serving.settings import FILE_NAME, STRICT_KEY, load_settings
from cascade.serving.step_plan import StepPlan
from cascade.serving.steps import Steps, follows_steps
from cascade.serving.targets import TENANT_KEY, read_target, read_tenant
from cascade.serving.token_budget import TokenBudget

log = logging.getLogger("vllm.cascade")  # under vLLM's logger, to share its handlers

_PUBLISH_EVERY_S = 0.5


class Scheduler(StockScheduler):
    """vLLM's scheduler under the policy of the scheduler.json that --additional-config names."""

    clock = staticmethod(time.time)  # the clock of Request.arrival_time

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        compatibility.check_interface(self, StockScheduler)
        compatibility.check_options(self, isinstance(self, StockAsyncScheduler))
        self.settings = load_settings(self.vllm_config.additional_config)
        self._check_server()
        self.metrics = shared_metrics()
        self.metrics.declare(self.settings.classes)
        self.adapter = VllmAdapter(self)
        self._file = self._load_file()
        policy = switches(self.settings.policy, self._file.rules if self._file else OwnRules())
        self.queues = Queues(self.settings, policy, self.adapter, self.metrics)
        if self._file:
            self._file.attach(self.queues, self.adapter.slots)
        self._steps, self._follows_steps = Steps(self.queues), follows_steps(policy)
        self.restores = Restores(self.settings, self.adapter, self.queues)
        self._token_budget = TokenBudget(self.settings, self.queues, self._steps)
        self._loras = Loras(self.queues, self.lora_config.max_loras) if self.lora_config else None
        self._numbers = count()
        self._shares: dict[Request, int] = {}  # of this step's tokens, for every started prefill
        self._declined = self._prefilled = self._tier2_waited = False
        self._publish_s = 0.0
        self._warned: set[str] = set()
        self._log_start()

    def add_request(self, request: Request) -> None:
        super().add_request(request)
        self._take_waiting()

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        self.queues.now_s = self.clock()
        if self._follows_steps:
            self._steps.deliver()
        if self.waiting:
            self._take_waiting()
        self._shares = {}
        for state in self.queues.started.copy():
            if not self.adapter.in_prefill(state.request):
                state.prefilled = True
                self.queues.started.remove(state)
        if plan := self._plan() if self.pause_state == PauseState.UNPAUSED else None:
            self._hand_over(plan)
        output = super().schedule(*args, **kwargs)
        if plan:
            self._after_step(plan, output)
        if self._follows_steps:
            self._follow_step(output)
        return output

    def update_from_output(self, scheduler_output: SchedulerOutput, *args: Any, **kwargs: Any) -> Any:
        if self._follows_steps:
            self._steps.end(scheduler_output, self.clock())
        return super().update_from_output(scheduler_output, *args, **kwargs)

    def reset_prefix_cache(self, *args: Any, **kwargs: Any) -> Any:
        """vLLM refuses while any block is pinned."""
        self.queues.kept.release_all()
        return super().reset_prefix_cache(*args, **kwargs)

    def get_request_counts(self) -> tuple[int, int]:
        running, waiting = super().get_request_counts()
        return running, waiting + len(self.adapter.withheld)

    # The hooks inside vLLM's step. It calls the first three in turn to size a chunk, each where it applies.
    # Each cuts the chunk to its share before vLLM's own rule, so that the cut can break none of those rules.

    def _mamba_block_aligned_split(self, request: Request, tokens: int, *hit_tokens: int) -> Any:
        if self._shares.get(request):  # at 0, vLLM would admit no one behind it
            tokens = self._within_share(request, request.num_computed_tokens + sum(hit_tokens), tokens)
        return super()._mamba_block_aligned_split(request, tokens, *hit_tokens)

    def _try_schedule_encoder_inputs(
        self, request: Request, start: int, tokens: int, *args: Any, **kwargs: Any
    ) -> Any:
        if request in self._shares:
            tokens = self._within_share(request, start, tokens)
        return super()._try_schedule_encoder_inputs(request, start, tokens, *args, **kwargs)

    def _reserve_prefill_lookahead(self, request: Request, start: int, tokens: int) -> int:
        """vLLM calls this for every request. At 0 it skips the request, which keeps its blocks."""
        if request in self._shares:
            tokens = self._within_share(request, start, tokens)
        if self.num_prefill_lookahead > 1:
            tokens = super()._reserve_prefill_lookahead(request, start, tokens)
        return tokens

    def _within_share(self, request: Request, start: int, tokens: int) -> int:
        """A share that ends the prefill cuts nothing, since vLLM may have padded the chunk with draft tokens."""
        share = self._shares[request]
        return tokens if share and start + share >= request.num_tokens else min(tokens, share)

    def _get_local_prefix_cache_hit(self, request: Request, max_cache_hit_length: int | None = None) -> Any:
        """Cut a prefix hit that is longer than the planned one, since it could leave part of the share unused."""
        hit = super()._get_local_prefix_cache_hit(request, max_cache_hit_length)
        # A limit on every lookup would cost EAGLE a block, and hide from Mamba where prompts branch.
        if request in self._shares and hit[1] > (planned := self.queues.states[request].hbm_hit_tokens):
            return super()._get_local_prefix_cache_hit(request, planned)
        return hit

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self.adapter.withheld.discard(request)
        if state := self.queues.states.pop(request, None):
            self.queues.forget(state)
            self.restores.forget(state)
            if self._follows_steps and state.admitted:
                self._steps.finish(state)
            else:
                self.queues.residents.discard(state)
        return super()._free_request(request, *args, **kwargs)

    # One step.

    def _plan(self) -> StepPlan:
        queues = self.queues
        finishing = self.adapter.finishing()
        not_decoding = set(finishing)
        for state in queues.started:
            if state.request.status == RequestStatus.RUNNING:
                not_decoding.add(state.request)
            elif state.request not in self.adapter.withheld:
                self._follow_restore(state)
        decodes = self.adapter.running_but(not_decoding)
        if self._loras:
            self._loras.count(self.running)
        queues.set_load(decodes)
        if self._token_budget.is_paced:
            self._token_budget.advance(self._prefilled)
        if self._follows_steps:
            queues.kept.release_expired(queues.now_s)
        if self.connector is not None:
            self.restores.finish_arrivals()
        queues.review_budgets()
        plan = StepPlan(self.adapter, queues, self.restores, self._loras, decodes, finishing)
        plan.build(self._token_budget, started_first=self._declined or not queues.policy.overtake)
        return plan

    def _follow_restore(self, state: RequestState) -> None:
        """Notice that a restore has landed. After one that failed, the request starts again from its hit in HBM."""
        if self.adapter.is_ready(state.request) and not state.request.num_computed_tokens:
            state.reusable_tokens = state.hbm_hit_tokens = self.adapter.hbm_hit_tokens(state.request)

    def _hand_over(self, plan: StepPlan) -> None:
        """Fix each prefill's share of the step, and show vLLM the waiting requests that have one."""
        for state in self.queues.started:
            self._shares[state.request] = plan.chunks.get(state, 0)
        for state in plan.loads:
            if state.request in self._shares:
                # Should vLLM drop a restore that the connector offered, this starts the request without it.
                self._shares[state.request] = (
                    self.adapter.chunk_rules.shortest(
                        state.request, state.hbm_hit_tokens, self.max_num_scheduled_tokens
                    )
                    or 1
                )
        for state in (*plan.loads, *plan.chunks):
            # A load that was evicted later in the plan has no share.
            if state.request in self.adapter.withheld and state.request in self._shares:
                self.adapter.hand_over(state.request)

    def _after_step(self, plan: StepPlan, output: SchedulerOutput) -> None:
        """Take back what vLLM did not schedule, and note what the next step must know of this one."""
        if overruled := bool(self.waiting):
            self._take_waiting()
        # vLLM can turn a chunk down for reasons of its own, such as its own count of blocks. If it turned down all,
        # the started prefills go first in the next step, or they might wait on a request that waits on them.
        self._prefilled = False
        for state in (*plan.loads, *plan.chunks):
            if state.request not in self.adapter.withheld:  # vLLM holds its blocks now
                self.queues.kept.release(state)
        for state in plan.chunks:
            self._prefilled |= state.request.request_id in output.num_scheduled_tokens
        self._declined = bool(plan.chunks) and not self._prefilled and not output.preempted_req_ids
        # vLLM cannot evict kept blocks itself, so they give way whenever it may have lacked room.
        if (overruled or self._declined) and output.total_num_scheduled_tokens:
            self.queues.kept.release_first()
        elif overruled or self._declined:
            self.queues.kept.release_all()
        self._publish_metrics()

    def _follow_step(self, output: SchedulerOutput) -> None:
        self._steps.schedule(output, self.queues.started)
        if self._file:
            self.queues.observed.free_tokens = self.adapter.free_tokens()

    def _publish_metrics(self) -> None:
        """Write the frequent metrics now and then, and at once when the server empties, or Tier 2 fills or empties."""
        queues, tier2_waiting = self.queues, len(self.queues.waiting[TIER_2])
        if queues.now_s >= self._publish_s or not queues.states or (tier2_waiting > 0) != self._tier2_waited:
            self._publish_s, self._tier2_waited = queues.now_s + _PUBLISH_EVERY_S, tier2_waiting > 0
            self.metrics.flush()
            self.metrics.tier2_waiting.set(tier2_waiting)

    # Requests on their way into the plug-in's queues.

    def _take_waiting(self) -> None:
        """Move what is new, preempted or turned down from vLLM's queue into the plug-in's."""
        for request in self.adapter.take_waiting():
            if state := self.queues.states.get(request):
                self.queues.requeue(state, self.restores.cached_tokens(request))
            else:
                self.restores.arrive(self._new_state(request))

    def _new_state(self, request: Request) -> RequestState:
        params = request.sampling_params
        xargs = params.extra_args if params else None
        target = read_target(self.settings, xargs)
        if key := target.invalid_key:
            self.metrics.invalid_requests.labels(key).inc()
            self._warn_once(key, f"A request's {key} cannot be used, so it gets the default class.")
        name, arrival_s = target.class_name, request.arrival_time
        state = self.queues.states[request] = RequestState(
            request,
            next(self._numbers),
            name,
            arrival_s,
            max(arrival_s + target.ttft_s, math.nextafter(arrival_s, math.inf)),  # rules divide by the gap
            request.num_prompt_tokens,
            self.settings.classes[name].tpot_s,
        )
        if self._file or self.queues.policy.tenant_queues:
            if (tenant := read_tenant(xargs, name)) is None:
                self.metrics.invalid_requests.labels(TENANT_KEY).inc()
                self._warn_once(
                    TENANT_KEY, f"A request's {TENANT_KEY} cannot be used, so its class is taken."
                )
            state.tenant = tenant or name
        if self._file:
            self._file.join(state, request.session_id)
        return state

    def _load_file(self) -> FileRules | None:
        policy = self.settings.policy
        if not policy.path:
            return None
        file = PolicyFile(policy.path, policy.params, self.settings.seed)
        rules = FileRules(file, self._report_mistake)
        log.info("%s", file.describe())
        if rules.unhonoured:
            names = " or ".join(f"{name}()" for name in rules.unhonoured)
            log.warning("A vLLM server does not call %s. `cascade route` does.", names)
        if policy.checksum not in (None, file.checksum):
            log.warning("%s has changed since %s was written.", file.path, FILE_NAME)
        return rules

    def _report_mistake(self, error: InputError) -> None:
        self.metrics.policy_errors.inc()
        self._warn_once("policy", f"{error}. The request is served without that answer.")

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s Others are counted.", message)

    def _check_server(self) -> None:
        """A server that differs from the file still serves, but not as it was simulated."""
        if found := differences(self.settings, self.vllm_config):
            message = f"This server is not the one that {FILE_NAME} was written for: {'; '.join(found)}"
            given = self.vllm_config.additional_config
            if isinstance(given, dict) and given.get(STRICT_KEY):
                raise InputError(message)
            log.warning("%s. Cascade's estimates will be off.", message)

    def _log_start(self) -> None:
        settings = self.settings
        log.info("Cascade runs the %s policy for: %s.", settings.policy.name, ", ".join(settings.classes))
        if not compatibility.is_tested():
            log.warning("Cascade is not tested on this release of vLLM, though all that it uses is there.")
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            log.warning(
                "Set PROMETHEUS_MULTIPROC_DIR to an empty folder to see Cascade's metrics in /metrics."
            )


class AsyncScheduler(Scheduler, StockAsyncScheduler):
    """The same scheduler for vLLM's async scheduling, which is its default on GPUs."""
