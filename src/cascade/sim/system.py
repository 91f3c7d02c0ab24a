"""One serving instance as the simulator sees it: a model on its hardware."""

from typing import NamedTuple

from cascade.policy.budget import Estimator
from cascade.sim.step_time import StepTime


class System(NamedTuple):
    step_time: StepTime
    estimator: Estimator
    kv_bytes_per_token: int
    hbm_tokens: int
    context_tokens: int
    request_overhead_s: float = 0.0  # spent before the engine sees a request
