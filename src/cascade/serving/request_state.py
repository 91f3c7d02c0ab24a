"""What the plug-in keeps about a request, beside vLLM's own record of it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cascade.policy.tiers import TIER_1

if TYPE_CHECKING:
    from vllm.v1.request import Request


@dataclass(eq=False, slots=True)
class RequestState:
    request: "Request"
    number: int  # in order of arrival, which breaks ties
    class_name: str
    arrival_s: float
    deadline_s: float
    input_tokens: int
    tpot_slo_s: float = 0.0
    tenant: str = ""
    tier: int = TIER_1
    latest_start_s: float = 0.0
    reusable_tokens: int = 0  # cached or already computed, and so left out of the estimate
    # As they were when it last joined a queue:
    queued_estimate_s: float = 0.0
    queued_tokens: int = 0
    admitted: bool = False  # the policy has been told of it, and did not refuse it
    started: bool = False  # it has been dispatched, now or earlier
    preemptions: int = 0
    requeues: int = 0  # its preemptions, and the times that vLLM turned it down
    first_token_s: float | None = None  # noted only for a policy that follows its steps
    due_after_s: float = -math.inf  # its slack ends later than this, and each token moves that end on
    prefilled: bool = False  # its first token has been scheduled, though it may still be in flight
    dispatch_number: int = 0  # the newest resident has the greatest
    # From dispatch until vLLM takes the request:
    hbm_hit_tokens: int = 0
    owed_blocks: int = 0  # promised to it, and not yet allocated
    # For restores:
    found_tokens: int = 0  # in DRAM and NVMe at the last lookup
    staged_tokens: int = 0  # the end of the prefix that its budget afforded when its read from NVMe began
    # For a policy file:
    session: int = 0
    own_state: Any = None
    tenant_state: Any = None
    session_state: Any = None

    @property
    def left_tokens(self) -> int:
        """What its prefill has yet to compute."""
        tokens: int = self.request.num_tokens - self.reusable_tokens
        return tokens

    @property
    def generated_tokens(self) -> int:
        tokens: int = self.request.num_output_tokens
        return tokens or int(self.prefilled)
