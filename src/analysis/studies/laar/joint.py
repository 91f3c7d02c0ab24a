"""The router that joins the two papers: LAAR's success probability, and Cascade's latency estimate."""

from analysis.studies.laar.fleet import Model
from cascade.policy.budget import predict_prefill_s
from cascade.policy.laar import Candidate
from cascade.sim.engine import InstanceLoad

JOINT = "joint"
JOINT_FRESH = "joint_fresh_budget"  # an ablation: each retry gets the whole SLO again


def rank(
    candidate: Candidate, model: Model, load: InstanceLoad, input_tokens: int, cached_tokens: int
) -> tuple[bool, float]:
    """The least wins: the time that the attempt costs this request and all others there, over Q."""
    estimator, new_tokens = model.system.estimator, max(input_tokens - cached_tokens, 1)
    _, pending_tokens, decodes, context_tokens = load
    ahead_s = predict_prefill_s(estimator, pending_tokens, 0, decodes, context_tokens)
    prefill_s = predict_prefill_s(estimator, new_tokens, cached_tokens, decodes, context_tokens)
    # A prefill lengthens the steps of every request that shares them.
    cost_s = ahead_s + prefill_s * (1 + candidate.requests_in_flight) + model.decode_s
    return candidate.tries > 0, cost_s / candidate.success
