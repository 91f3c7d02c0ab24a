"""One made-up request, on which a policy file's rules are tried before any work starts."""

from collections.abc import Iterator, Mapping
from typing import Any

from cascade.policy.own import CandidateView, InstanceView, RequestView, RouteView
from cascade.policy.step_model import SIZES, Load, StepModel

MADE_UP_NAME = "chat"  # of its class and its tenant


def sample_calls(at_router: Mapping[str, Any], states: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each rule's name and arguments in the order of a request's life, since one may rely on what another set.

    Both mappings hold a new state for each class's name.
    """
    routed = RouteView(
        10.0, 1000, MADE_UP_NAME, MADE_UP_NAME, 7, at_router["TenantState"], at_router["SessionState"]
    )
    candidate = CandidateView(0, 9, 1, 0.5, 900, 160, at_router["InstanceState"])
    yield from ((name, routed, candidate) for name in ("route", "on_route"))

    model = StepModel(tuple(0.01 + size / 1e4 for size in SIZES), 0.0, 0.0, 0.0, 0.0)
    instance = InstanceView(
        now_s=10.0,
        steps=100,
        prefilled_tokens=9000,
        waiting=1,
        waiting_tokens=840,
        running=8,
        decodes=8,
        context_tokens=8000,
        free_tokens=50_000,
        slots=128,
        token_budget=512,
        ttft_slo_s=2.0,
        tpot_slo_s=0.1,
        prefix_tokens=160,
        load=Load(model, 1.0, 512, 8, 8000),
        state=states["InstanceState"],
    )
    request = RequestView(10.0, 12.0, 11.5, 1000, 160, 1, 10.0, 0.1)._replace(
        class_name=MADE_UP_NAME,
        tenant=MADE_UP_NAME,
        session=7,
        state=states["RequestState"],
        tenant_state=states["TenantState"],
        session_state=states["SessionState"],
        instance=instance,
    )
    yield from (
        (name, request, 1.5) for name in ("admit", "on_arrival", "keep", "demote", "order", "restore")
    )
    yield "step_size", instance, 0.1
    for names, now_s, generated_tokens in (
        (("on_start", "victim"), 10.1, 0),
        (("on_first_token",), 10.6, 1),
        (("keep", "on_finish"), 15.0, 100),
    ):
        later = instance._replace(now_s=now_s, steps=102 + generated_tokens)
        request = request._replace(
            now_s=now_s, started=True, generated_tokens=generated_tokens, instance=later
        )
        yield from ((name, request, request.latest_start_s - now_s) for name in names)
