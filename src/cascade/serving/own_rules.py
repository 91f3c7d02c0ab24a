"""A policy file in the plug-in: what its rules are shown, and the states that it declares."""

from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any

from cascade.errors import InputError
from cascade.policy.own import InstanceView, OwnRules, RequestView, Rule
from cascade.policy.own_file import ROUTING_RULES, PolicyFile
from cascade.policy.tiers import TIER_1, TIER_2
from cascade.serving.request_state import RequestState

if TYPE_CHECKING:
    from cascade.serving.queues import Queues

# Of tenants, and of sessions. Clients name both, so those seen least recently are forgotten.
MAX_GROUPS = 100_000


class FileRules:
    """Give `rules` to the policy, and then `attach` the queues. A rule's mistakes go to `report`."""

    def __init__(self, file: PolicyFile, report: Callable[[InputError], None]) -> None:
        self.file = file
        self.unhonoured = [name for name in file.rules if name in ROUTING_RULES]
        rules: dict[str, Any] = {
            name: self._rule(name, report) for name in file.rules if name not in ROUTING_RULES
        }
        self.rules = OwnRules(**rules, keys_change=file.keys_change)
        self._state = file.new_state("InstanceState")
        self._session_numbers = count()
        self._tenant = lru_cache(MAX_GROUPS)(lambda _: file.new_state("TenantState"))
        self._session = lru_cache(MAX_GROUPS)(lambda _: self._new_session())

    def attach(self, queues: "Queues", slots: int) -> None:
        self._queues, self._slots = queues, slots

    def join(self, state: RequestState, session_id: str | None) -> None:
        """Give a new request its states. With no id, it is a session of its own."""
        # An id can be of any length, so only its hash is kept.
        session = self._session(hash(session_id)) if session_id else self._new_session()
        state.session, state.session_state = session
        state.tenant_state = self._tenant(state.tenant)
        state.own_state = self.file.new_state("RequestState")

    def _new_session(self) -> tuple[int, Any]:
        return next(self._session_numbers), self.file.new_state("SessionState")

    def _rule(self, name: str, report: Callable[[InputError], None]) -> Rule:
        answer = self.file.guarded(name, report)
        if name == "step_size":
            return lambda _, slack_s: answer(self._instance_view(), slack_s)
        return lambda state, value: answer(self._request_view(state), value)

    def _instance_view(self) -> InstanceView:
        queues, observed = self._queues, self._queues.observed
        return InstanceView(
            queues.now_s,
            observed.steps,
            observed.prefilled_tokens,
            len(queues.waiting[TIER_1]) + len(queues.waiting[TIER_2]),
            queues.waiting_tokens,
            len(queues.residents),
            queues.decodes,
            queues.context_tokens,
            observed.free_tokens,
            self._slots,
            observed.most_tokens,
            observed.ttft_slo_s,
            observed.tpot_slo_s,
            observed.prefix_tokens,
            queues.load(),
            self._state,
        )

    def _request_view(self, state: RequestState) -> RequestView:
        return RequestView(
            state.arrival_s,
            state.deadline_s,
            state.latest_start_s,
            state.input_tokens,
            state.reusable_tokens,
            state.tier,
            self._queues.now_s,
            state.tpot_slo_s,
            state.started,
            state.generated_tokens,
            state.requeues,
            state.class_name,
            state.tenant,
            state.session,
            state.own_state,
            state.tenant_state,
            state.session_state,
            self._instance_view(),
        )
