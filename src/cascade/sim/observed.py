"""What an instance observes of its own steps and decodes, for the policies that correct themselves."""

import math

from cascade.policy import slack, step_model
from cascade.policy.step_model import Load
from cascade.sim.records import NONE
from cascade.sim.state import Instance, Request, Sim


def load(instance: Instance) -> Load:
    return load_of(instance, instance.decoding.count, instance.context_tokens)


def load_of(instance: Instance, decodes: int, context_tokens: int) -> Load:
    return Load(instance.step_model, instance.error, instance.most_tokens, decodes, context_tokens)


def predict_step(instance: Instance) -> None:
    """Note what the model expects of the scheduled step, which has prefills."""
    instance.predicted_s = step_model.step_s(
        load(instance), instance.prefill_tokens, instance.attention_pairs
    )


def start_step(instance: Instance) -> None:
    instance.in_flight_predicted_s, instance.predicted_s = instance.predicted_s, 0.0
    instance.in_flight_s = instance.step_end_s - instance.step_start_s
    instance.prefilled_tokens += instance.prefill_tokens


def end_step(instance: Instance) -> None:
    if instance.in_flight_predicted_s:
        predicted_s, instance.in_flight_predicted_s = instance.in_flight_predicted_s, 0.0
        instance.error = step_model.corrected_error(instance.error, predicted_s, instance.in_flight_s)


def finish(instance: Instance, request: Request) -> None:
    decode_s = request.finish_s - request.first_token_s
    missed = slack.misses_only_tpot(request, request.first_token_s, decode_s)
    instance.recent_tokens = slack.remember(instance.recent_tokens, request.input_tokens)
    instance.missed_tokens = slack.remember(instance.missed_tokens, request.input_tokens * missed)


def least_slack_s(sim: Sim, instance: Instance, now_s: float) -> float:
    """Over the decodes. With async scheduling the policy cannot know when the step in flight will end."""
    start_s = now_s
    if instance.step_start_s > now_s:
        start_s += instance.in_flight_predicted_s or step_model.step_s(load(instance), 0, 0.0)
    least_s, r = math.inf, instance.running.first
    while r != NONE:
        request = sim.requests[r]
        if request.decoding:
            first_token_s = start_s if math.isnan(request.first_token_s) else request.first_token_s
            generated = request.generated_tokens + instance.steps - request.decode_start_step
            least_s = min(
                least_s, slack.decode_slack_s(sim.policy, request, first_token_s, generated, start_s)
            )
        r = sim.running_links[r].next
    return least_s
