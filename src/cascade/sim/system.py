"""One serving instance as the simulator sees it: a model on its hardware."""

from typing import NamedTuple

from cascade.policy.budget import Estimator
from cascade.sim.step_time import StepTime
from cascade.traces.tree import BLOCK_TOKENS


class System(NamedTuple):
    step_time: StepTime
    estimator: Estimator
    kv_bytes_per_token: int
    hbm_tokens: int
    context_tokens: int
    request_overhead_s: float = 0.0  # spent before the engine sees a request

    @property
    def longest_tokens(self) -> int:
        """Of prompt and reply together; a longer request is rejected. The last token needs no KV."""
        return min(self.context_tokens, self.hbm_tokens // BLOCK_TOKENS * BLOCK_TOKENS + 1)
