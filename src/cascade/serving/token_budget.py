"""How many prefill tokens the next step may have."""

import math
from typing import TYPE_CHECKING

from cascade.policy import own, pace, slack
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState
from cascade.serving.settings import PluginSettings

if TYPE_CHECKING:
    from vllm.v1.request import Request

    from cascade.serving.steps import Steps


class TokenBudget:
    """It is the server's own limit, unless the policy sizes steps or makes prefills wait to share one."""

    def __init__(self, settings: PluginSettings, queues: Queues, steps: "Steps") -> None:
        self._queues, self._policy, self._observed, self._steps = (
            queues,
            queues.policy,
            queues.observed,
            steps,
        )
        self._least = self.most = queues.observed.most_tokens
        if self._policy.max_token_budget:
            self._least = min(settings.estimator.token_budget, self.most)
        self.is_paced, self.by_slack = pace.is_paced(self._policy), pace.sizes_by_slack(self._policy)
        self._due_s, self._gather_until_s = math.inf, 0.0

    def advance(self, prefilled: bool) -> None:
        """If it is paced, take account of the step that has just ended, once the queues' load is set."""
        policy, queues, observed = self._policy, self._queues, self._observed
        self._due_s = pace.step_due_s(
            policy, observed.tpot_slo_s, self._due_s, prefilled, queues.decodes, queues.now_s
        )
        if prefilled:
            self._gather_until_s = pace.gather_until_s(
                policy, observed.ttft_slo_s, bool(queues.started), queues.now_s
            )

    def gathers(self) -> bool:
        """Return whether prefills are to wait and share a later step."""
        return pace.gathers(self._gather_until_s, self._queues.decodes, self._queues.now_s)

    def step_tokens(self) -> int:
        """Return the next step's budget, the decodes' tokens included, unless it is sized `by_slack`."""
        if self._least == self.most:
            return self.most
        queues = self._queues
        slack_s = self._due_s - queues.now_s
        return pace.step_tokens(queues.estimator, self._least, self.most, slack_s, queues.context_tokens)

    def tokens_by_slack(self, first: RequestState, decodes: "list[Request]", has_slot: bool) -> int:
        """Return the prefill tokens that the decodes' slack allows, in a step that will serve `first` first."""
        policy, queues, observed, load = self._policy, self._queues, self._observed, self._queues.load()
        observed.prefix_tokens = first.reusable_tokens
        slack_s = self._steps.least_slack_s(decodes)
        if policy.own.step_size:
            return slack.own_step_tokens(own.ask(policy.own, policy.own.step_size, None, slack_s), load)
        tokens = queues.waiting_tokens * has_slot
        for state in queues.started:
            tokens += state.left_tokens
        is_long = slack.is_long(policy, first, load, observed.missed_tokens, observed.recent_tokens)
        prefills = slack.Prefills(tokens, first.left_tokens, first.reusable_tokens, is_long)
        return slack.step_tokens(load, prefills, slack_s, observed.ttft_slo_s, observed.tpot_slo_s)
