"""What a policy file's rules see of the simulation. Compiled rules and Python's build their views alike."""

import ctypes
from typing import Any, Protocol

from cascade.policy.own import CandidateView, InstanceView, RequestView, RouteView
from cascade.sim import observed
from cascade.sim.records import Record, Table
from cascade.sim.state import Instance, Sim
from cascade.traces.tree import BLOCK_TOKENS

CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by a name's width


class Name(Record):
    """A class's or a tenant's, stored as Python would, since Numba's sets and dicts hash a string's bytes."""

    address: int
    length: int
    width: int  # of a character in bytes: the least that holds them all


class Host(Protocol):
    """One run of a policy file. The tables of states have the fields that the file declares."""

    sim: Sim
    classes: Table[Name]
    tenants: Table[Name]
    request_states: Any  # by request, and then again for those at a prefiller
    tenant_states: Any
    session_states: Any
    instance_states: Any  # by instance, and then again for the router


def text(name: Name) -> str:
    """Compiled code has a form of its own, which copies nothing."""
    stored = ctypes.string_at(int(name.address), int(name.length * name.width))
    return stored.decode(CODECS[name.width], "surrogatepass")


def instance_view(host: Host, instance: Instance) -> InstanceView:
    sim = host.sim
    return InstanceView(
        sim.now.time_s,
        instance.steps,
        instance.prefilled_tokens,
        instance.tier1.count + instance.tier2.count,
        instance.waiting_tokens,
        instance.num_running,
        instance.decoding.count,
        instance.context_tokens,
        instance.free_bytes // instance.sizes.cached_block_bytes * BLOCK_TOKENS,
        instance.slots,
        instance.most_tokens,
        sim.ttft_slo_s,
        sim.tpot_slo_s,
        instance.prefix_tokens,
        observed.load(instance),
        host.instance_states[instance.index],
    )


def request_view(host: Host, r: int) -> RequestView:
    request, member = host.sim.requests[r], host.sim.members[r]
    instance = host.sim.instances[request.instance]
    return RequestView(
        request.arrival_s,
        request.deadline_s,
        request.latest_start_s,
        request.input_tokens,
        request.reusable_tokens,
        request.tier,
        host.sim.now.time_s,
        request.tpot_slo_s,
        request.started,
        request.generated_tokens,
        request.preemptions,
        text(host.classes[member.class_id]),
        text(host.tenants[member.tenant]),
        request.conversation,
        host.request_states[r + instance.prefills_only * len(host.sim.requests)],
        host.tenant_states[member.tenant_row],
        host.session_states[member.conversation_row],
        instance_view(host, instance),
    )


def route_view(host: Host, r: int) -> RouteView:
    request, member = host.sim.requests[r], host.sim.members[r]
    return RouteView(
        host.sim.now.time_s,
        request.input_tokens,
        text(host.classes[member.class_id]),
        text(host.tenants[member.tenant]),
        request.conversation,
        host.tenant_states[member.tenant_row],
        host.session_states[member.conversation_row],
    )


def candidate_view(host: Host, index: int) -> CandidateView:
    each, state = host.sim.candidates[index], host.instance_states[len(host.sim.instances) + index]
    return CandidateView(
        index, each.requests, each.waiting, each.kv_usage, each.pending_tokens, each.hbm_tokens, state
    )
