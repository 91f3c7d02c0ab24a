"""What the rules may know of a request."""

from typing import Protocol


class Request(Protocol):
    """The fields that the simulator and the plug-in both keep. The true output length is not among them."""

    arrival_s: float
    deadline_s: float  # for its first token
    latest_start_s: float  # the deadline less the estimate
    queued_estimate_s: float  # the estimate as it was when the request last joined a queue
    tpot_slo_s: float
    input_tokens: int
    reusable_tokens: int  # cached or already computed, and so left out of the estimate
    tier: int

    @property
    def generated_tokens(self) -> int:
        """Above zero in a queue only for a decode that was preempted."""
