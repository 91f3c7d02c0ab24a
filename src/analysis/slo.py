"""Each class's targets."""

from typing import NamedTuple

import numpy as np

from cascade.config import Config
from cascade.sim.system import System
from cascade.traces.trace import Trace


class Slo(NamedTuple):
    ttft_s: float
    tpot_s: float


def class_slos(config: Config, system: System, trace: Trace) -> list[Slo]:
    """By class id: the user's targets, else Table III's where it applies, else those of the paper's rule."""
    slos = []
    for class_id, name in enumerate(trace.classes):
        slo = _published(config, name) or derived(config, system, trace, class_id)
        slos.append(Slo(config.slo.ttft_s or slo.ttft_s, config.slo.tpot_s or slo.tpot_s))
    return slos


def derived(config: Config, system: System, trace: Trace, class_id: int) -> Slo:
    """Multiples of the class's p90 TTFT and TPOT, each request running alone on a cold instance."""
    members = trace.class_id == class_id
    if not members.any():
        return Slo(np.nan, np.nan)
    inputs, outputs = trace.input_tokens[members], trace.output_tokens[members]
    ttft_s = system.step_time.prefill_s(config.engine.token_budget, inputs) + system.request_overhead_s
    tpot_s = system.step_time.step_s(0, 0, 1, inputs + outputs / 2)
    return Slo(
        config.slo.ttft_scale * float(np.percentile(ttft_s, 90)),
        config.slo.tpot_scale * float(np.percentile(tpot_s, 90)),
    )


def _published(config: Config, class_name: str) -> Slo | None:
    paper = config.model.paper
    if paper is None or class_name not in paper.ttft_slo_s:
        return None
    if config.hardware.name != "gb200" or config.model.tensor_parallel != paper.tensor_parallel:
        return None
    return Slo(paper.ttft_slo_s[class_name], paper.tpot_slo_s)
