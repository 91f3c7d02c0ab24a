"""One serving instance as the simulator sees it: a model on its hardware."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cascade.policy.budget import Estimator
from cascade.sim.step_time import StepTime


class System(NamedTuple):
    step_time: StepTime
    estimator: Estimator
    kv_bytes_per_token: int  # over all attention layers, with or without a window
    hbm_tokens: int  # the KV cache's size, in tokens of that many bytes
    context_tokens: int
    request_overhead_s: float = 0.0  # spent before the engine sees a request
    # An instance's API server takes requests in turn, each for this long and this much a prompt token.
    api_request_s: float = 0.0
    api_token_s: float = 0.0
    # Of `kv_bytes_per_token`, this much is in layers that keep only a request's last `window_tokens`.
    window_bytes_per_token: int = 0
    window_tokens: int = 0
    state_bytes: int = 0  # of a resident request's linear-attention, state-space or convolution layers
    prefiller: "System | None" = None  # an instance of `cluster.prefill_instances`

    def outside_s(self, input_tokens: ArrayLike) -> NDArray[np.float64]:
        """What a request spends before the scheduler sees it, if it waits for no other."""
        tokens = np.asarray(input_tokens, np.float64)
        return self.request_overhead_s + self.api_request_s + self.api_token_s * tokens
