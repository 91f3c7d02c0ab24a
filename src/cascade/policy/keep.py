"""Which prefixes stay in HBM ahead of those that were used more recently."""

from cascade.policy import step_model
from cascade.policy.own import ask
from cascade.policy.request import Request
from cascade.policy.step_model import Load
from cascade.policy.switches import Policy


def keep_s(policy: Policy, request: Request, load: Load) -> float:
    """For how long to keep the cached blocks of a request that has just arrived or finished.

    The more of its TTFT target a next turn would need to compute the prompt again, the longer the prompt stays.
    """
    if policy.own.keep:
        return ask(policy.own, policy.own.keep, request, 0.0)
    if not (policy.keep_s and request.generated_tokens):
        return 0.0
    idle = Load(load.model, load.error, load.most_tokens, 0, 0)
    recompute_s = step_model.prefill_s(idle, request.input_tokens, 0)
    return policy.keep_s * recompute_s / (request.deadline_s - request.arrival_s)
