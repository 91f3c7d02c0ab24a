"""Follows steps from their plan to their output, and tells the policy what came of them.

vLLM hands over a step's output before the requests that arrived during that step. The policy hears of both in
the order in which they happened, so the output waits here until the next plan.
"""

import math
from collections import deque
from dataclasses import dataclass

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request

from cascade.policy import own, pace, slack, step_model
from cascade.policy.switches import Policy
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState


def follows_steps(policy: Policy) -> bool:
    return pace.reads_step_times(policy) or policy.max_tpot_miss_share > 0 or any(policy.own)


@dataclass(slots=True)
class _Step:
    number: int  # from 1
    prefilled_tokens: int  # by its end
    planned_s: float
    predicted_s: float  # 0 for a step that only decodes
    last_chunks: list[RequestState]


class Steps:
    def __init__(self, queues: Queues) -> None:
        self._queues, self._policy, self._observed = queues, queues.policy, queues.observed
        self._steps = self._prefilled_tokens = 0  # scheduled so far
        self._in_flight: deque[_Step] = deque()
        self._ended: list[tuple[_Step, float]] = []
        self._finished: list[RequestState] = []
        self._last_end_s = -math.inf

    def schedule(self, output: SchedulerOutput, prefills: list[RequestState]) -> None:
        """Note a step that vLLM has just built. `prefills` are all that had started before it, or did in it."""
        if not output.total_num_scheduled_tokens:
            return
        tokens, pairs, last_chunks = 0, 0.0, []
        for state in prefills:
            if chunk := output.num_scheduled_tokens.get(state.request.request_id):
                tokens += chunk
                pairs += step_model.attention_pairs(chunk, state.request.num_computed_tokens - chunk)
                if not state.request.is_prefill_chunk:
                    last_chunks.append(state)
        predicted_s = 0.0
        if tokens and pace.reads_step_times(self._policy):
            predicted_s = step_model.step_s(self._queues.load(), tokens, pairs)
        self._steps += 1
        self._prefilled_tokens += tokens
        self._in_flight.append(
            _Step(self._steps, self._prefilled_tokens, self._queues.now_s, predicted_s, last_chunks)
        )

    def end(self, output: SchedulerOutput, now_s: float) -> None:
        if output.total_num_scheduled_tokens:
            self._ended.append((self._in_flight.popleft(), now_s))

    def finish(self, state: RequestState) -> None:
        self._finished.append(state)

    def deliver(self) -> None:
        """Before a plan, tell the policy of the steps that have ended, and the requests that have."""
        observed = self._observed
        for step, end_s in self._ended:
            observed.steps, observed.prefilled_tokens = step.number, step.prefilled_tokens
            observed.end_step(step.predicted_s, end_s - max(step.planned_s, self._last_end_s))
            self._last_end_s = end_s
            for state in step.last_chunks:
                if state.first_token_s is None and state.request.num_output_tokens:
                    state.first_token_s = end_s
                    own.tell(self._policy.own, self._policy.own.on_first_token, state)
        for state in self._finished:
            self._deliver_finish(state)
        self._ended.clear()
        self._finished.clear()
        observed.steps, observed.prefilled_tokens = self._steps, self._prefilled_tokens

    def least_slack_s(self, decodes: list[Request]) -> float:
        """Over the decodes. With async scheduling the policy cannot know when the step in flight will end."""
        policy, states, start_s = self._policy, self._queues.states, self._queues.now_s
        for step in self._in_flight:
            start_s += step.predicted_s or step_model.step_s(self._queues.load(), 0, 0.0)
        least_s = least_due_s = math.inf
        # The newest have saved the least, so most of the others can be passed over by what is known of them.
        for request in reversed(decodes):
            state = states[request]
            if state.due_after_s > least_due_s:
                continue
            generated = request.num_output_tokens + (request.num_output_placeholders > 0)
            slack_s = slack.decode_slack_s(policy, state, state.first_token_s or start_s, generated, start_s)
            if state.first_token_s and slack_s < math.inf:  # less a token, since one in flight may be dropped
                state.due_after_s = start_s + slack_s - policy.tpot_share * state.tpot_slo_s
            if slack_s < least_s:  # a call of `min` for each decode would show in a step's time
                least_s, least_due_s = slack_s, start_s + slack_s
        return least_s

    def _deliver_finish(self, state: RequestState) -> None:
        queues = self._queues
        if state.first_token_s is not None:
            if state in queues.residents:  # its blocks are free, but nothing has taken them yet
                queues.offer_to_keep(state)
            self._observed.finish(state, state.first_token_s, queues.now_s)
        queues.residents.discard(state)
        own.tell(self._policy.own, self._policy.own.on_finish, state)
