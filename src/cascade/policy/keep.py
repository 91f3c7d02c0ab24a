"""Which prefixes stay in HBM ahead of those that were used more recently."""

from cascade.policy import step_model
from cascade.policy.own import ask
from cascade.policy.request import Request
from cascade.policy.step_model import Load
from cascade.policy.switches import Policy


def keep_s(policy: Policy, request: Request, load: Load) -> float:
    """For how long to keep the cached blocks of a request that has just arrived or finished.

    A next turn can afford to lose a prefix that it could compute again within its budget, so only others are kept.
    """
    if policy.own.keep:
        return ask(policy.own, policy.own.keep, request, 0.0)
    if not (policy.keep_s and request.generated_tokens):
        return 0.0
    idle = Load(load.model, load.error, load.most_tokens, 0, 0)
    is_affordable = (
        step_model.prefill_s(idle, request.input_tokens, 0) <= request.deadline_s - request.arrival_s
    )
    return 0.0 if is_affordable else policy.keep_s
