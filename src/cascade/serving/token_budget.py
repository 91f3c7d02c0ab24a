"""How many tokens the next step may have."""

import math

from cascade.policy import pace
from cascade.serving.queues import Queues
from cascade.serving.settings import PluginSettings


class TokenBudget:
    """It is the server's own limit, unless the policy lets steps grow or makes prefills wait to share one."""

    def __init__(self, settings: PluginSettings, queues: Queues, server_tokens: int) -> None:
        self._queues, self._policy = queues, queues.policy
        self._least = self._most = server_tokens
        if self._policy.max_token_budget:
            self._least = min(settings.estimator.token_budget, server_tokens)
            self._most = min(queues.estimator.token_budget, server_tokens)
        self._ttft_slo_s = min(slo.ttft_s for slo in settings.classes.values())
        self._tpot_slo_s = min(slo.tpot_s for slo in settings.classes.values())
        self._due_s, self._gather_until_s = math.inf, 0.0

    def advance(self, prefilled: bool) -> None:
        """Take account of the step that has just ended. Call it once a step, after the queues' load is set."""
        policy, queues = self._policy, self._queues
        if not pace.is_paced(policy):
            return
        self._due_s = pace.step_due_s(
            policy, self._tpot_slo_s, self._due_s, prefilled, queues.decodes, queues.now_s
        )
        if prefilled:
            self._gather_until_s = pace.gather_until_s(
                policy, self._ttft_slo_s, bool(queues.started), queues.now_s
            )

    def step_tokens(self) -> int:
        """Return the next step's budget, or 0 if prefills are to wait and share a later step."""
        queues = self._queues
        if pace.gathers(self._gather_until_s, queues.decodes, queues.now_s):
            return 0
        if self._least == self._most:
            return self._most
        slack_s = self._due_s - queues.now_s
        return pace.step_tokens(queues.estimator, self._least, self._most, slack_s, queues.context_tokens)
