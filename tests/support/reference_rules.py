"""A policy file in the reference engine: plain Python, with its states in dictionaries."""

from collections import defaultdict
from functools import partial

from cascade.policy.own import CandidateView, InstanceView, OwnRules, RequestView, RouteView
from cascade.policy.own_file import ROUTING_RULES, PolicyFile


class Rules:
    """As one instance, or the router, hosts them."""

    def __init__(self, policy, host):
        self.host, self.own = host, OwnRules()
        if policy.path:
            self.file = file = PolicyFile(policy.path, policy.params)
            self.requests, self.tenants, self.sessions, self.instances = (
                defaultdict(partial(file.new_state, f"{kind}State"))
                for kind in ("Request", "Tenant", "Session", "Instance")
            )
            rules = {name: partial(self.answer, name) for name in file.rules}
            self.own = OwnRules(**rules, keys_change=file.keys_change)

    def answer(self, name, subject, value):
        if name in ROUTING_RULES:
            return self.file.answer(name, self.route_view(subject), self.candidate_view(value))
        return self.file.answer(
            name, self.instance_view() if name == "step_size" else self.view(subject), value
        )

    def groups(self, r):
        return {
            "class_name": r.class_name,
            "tenant": r.tenant,
            "session": r.session,
            "tenant_state": self.tenants[r.tenant],
            "session_state": self.sessions[r.session],
        }

    def view(self, r):
        groups = self.groups(r)
        plain = {name: getattr(r, name) for name in RequestView._fields[:11] if name != "now_s"}
        return RequestView(
            **plain, **groups, now_s=self.host.now, state=self.requests[r], instance=self.instance_view()
        )

    def instance_view(self):
        host = self.host
        return InstanceView(
            now_s=host.now,
            steps=host.steps,
            prefilled_tokens=host.prefilled_tokens,
            waiting=len(host.waiting),
            waiting_tokens=sum(r.queued_tokens for r in host.waiting),
            running=len(host.running),
            decodes=len(host.decodes()),
            context_tokens=sum(r.computed for r in host.decodes()),
            free_tokens=int(host.free() // host.cached_bytes) * 16,
            slots=host.slots,
            token_budget=host.most_tokens,
            ttft_slo_s=host.ttft_slo_s,
            tpot_slo_s=host.tpot_slo_s,
            prefix_tokens=host.prefix_tokens,
            load=host.step_load(),
            state=self.instances[0],
        )

    def route_view(self, r):
        return RouteView(now_s=r.arrival_s, input_tokens=r.input_tokens, **self.groups(r))

    def candidate_view(self, each):
        loads = each.requests, each.waiting, each.kv_usage, each.pending_tokens, each.hbm_tokens
        return CandidateView(each.key, *loads, self.instances[each.key])
