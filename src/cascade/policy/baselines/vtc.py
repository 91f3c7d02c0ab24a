"""The virtual token counter (github.com/Ying1123/VTC-artifact at 192c2e2): the tenant served least goes first.

Departures: all tenants weigh the same, and each instance counts by itself. A tenant that returns is raised to the least
counter as of the last admission. A preempted decode is charged as if it ran on, until it ends.
"""

from cascade.policy.own import RequestView

SWITCHES = {"background_restore": True, "stage_on_arrival": True, "tenant_queues": True}


class Params:
    input_cost = 1.0
    output_cost = 2.0


class RequestState:
    charged = False  # for its prompt
    first_step = -1  # of its decode


class TenantState:
    waiting = 0
    charged = 0.0
    decodes = 0  # each is charged a token for every step since its first...
    first_steps = 0  # ...and this is the sum of those


class InstanceState:
    least_counter = 0.0


def order(request: RequestView) -> float:
    """The tenant's counter."""
    tenant = request.tenant_state
    output_tokens = tenant.decodes * request.instance.steps - tenant.first_steps
    return float(tenant.charged + Params.output_cost * output_tokens)


def on_arrival(request: RequestView) -> None:
    if request.tenant_state.waiting == 0:
        request.tenant_state.charged += max(request.instance.state.least_counter - order(request), 0.0)
    request.tenant_state.waiting += 1


def on_start(request: RequestView) -> None:
    if not request.state.charged:
        request.state.charged = True
        request.instance.state.least_counter = order(request)
        request.tenant_state.waiting -= 1
        request.tenant_state.charged += Params.input_cost * request.input_tokens


def on_first_token(request: RequestView) -> None:
    request.state.first_step = request.instance.steps - 1
    request.tenant_state.decodes += 1
    request.tenant_state.first_steps += request.state.first_step


def on_finish(request: RequestView) -> None:
    tenant = request.tenant_state
    tenant.waiting -= not request.started  # its client left
    if request.state.first_step >= 0:
        tenant.decodes -= 1
        tenant.first_steps -= request.state.first_step
        tenant.charged += Params.output_cost * request.generated_tokens
