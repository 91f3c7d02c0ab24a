"""What the plug-in observes of its own steps and decodes, for the policies that correct themselves."""

from cascade.policy import slack, step_model
from cascade.policy.step_model import Load
from cascade.serving.request_state import RequestState
from cascade.serving.settings import PluginSettings


class Observed:
    def __init__(self, settings: PluginSettings, server_tokens: int) -> None:
        policy = settings.policy
        self.model = settings.policy_step_model()
        self.error = (policy.guardband if policy.correct_estimates else None) or 1.0
        self.most_tokens = server_tokens  # in a step
        if policy.max_token_budget:
            self.most_tokens = min(settings.policy_estimator().token_budget, server_tokens)
        # The tightest among the classes.
        self.ttft_slo_s = min(slo.ttft_s for slo in settings.classes.values())
        self.tpot_slo_s = min(slo.tpot_s for slo in settings.classes.values())
        self.recent_tokens = self.missed_tokens = (
            0.0  # of prompts: all, and those that missed only their TPOT
        )
        # For a policy file's view of the instance:
        self.steps = self.prefilled_tokens = self.prefix_tokens = self.free_tokens = 0

    def load(self, decodes: int, context_tokens: int) -> Load:
        return Load(self.model, self.error, self.most_tokens, decodes, context_tokens)

    def end_step(self, predicted_s: float, observed_s: float) -> None:
        # The clock is the wall's, which can be set back.
        if predicted_s > 0 and observed_s > 0:
            self.error = step_model.corrected_error(self.error, predicted_s, observed_s)

    def finish(self, state: RequestState, first_token_s: float, finish_s: float) -> None:
        missed = slack.misses_only_tpot(state, first_token_s, finish_s - first_token_s)
        self.recent_tokens = slack.remember(self.recent_tokens, state.input_tokens)
        self.missed_tokens = slack.remember(self.missed_tokens, state.input_tokens * missed)
