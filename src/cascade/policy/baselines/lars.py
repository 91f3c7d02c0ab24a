"""Medha's length-aware relative slack (arXiv 2409.17264): the least slack for each second of work goes first.

Departures: it is written from a summary of the paper. It has none of Medha's parallelism across instances. Where more
than `policy.max_reviews` requests wait, some keys are a few steps old. A step has at least 32 tokens of prefill.
"""

from cascade.policy.own import InstanceView, RequestView, step_s

SWITCHES = {"background_restore": True, "stage_on_arrival": True, "overtake": True, "correct_estimates": True,
            "guardband": 1.0}  # fmt: skip


class Params:
    tpot_share = 0.99  # of the tightest TPOT target, for a step
    least_chunk_tokens = 32


class RequestState:
    work_s = 1.0


def on_arrival(request: RequestView) -> None:
    request.state.work_s = max(request.deadline_s - request.latest_start_s, 1e-6)


def order(request: RequestView) -> float:
    work_s: float = request.state.work_s
    return (request.latest_start_s - request.now_s) / work_s


def step_size(instance: InstanceView, slack_s: float) -> int:
    """The largest step that fits the TPOT target, by bisection."""
    if instance.decodes == 0:
        return instance.token_budget
    fits, too_many = instance.decodes + Params.least_chunk_tokens, instance.token_budget + 1
    while too_many - fits > 1:
        tokens = (fits + too_many) // 2
        if step_s(instance, tokens) <= Params.tpot_share * instance.tpot_slo_s:
            fits = tokens
        else:
            too_many = tokens
    return fits
