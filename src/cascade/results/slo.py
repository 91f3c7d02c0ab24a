"""Each class's targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.results.percentiles import percentiles
from cascade.sim.system import System
from cascade.traces import names
from cascade.traces.catalogue import CATALOGUE
from cascade.traces.trace import Trace


class Slo(NamedTuple):
    ttft_s: float
    tpot_s: float


def class_slos(config: Config, system: System, trace: Trace) -> list[Slo]:
    """By class id: the user's targets, else Table III's where it applies, else those of the paper's rule."""
    slos = []
    ttft_s, tpot_s = (_given(config, key, trace) for key in Slo._fields)
    for class_id, name in enumerate(trace.classes):
        slo = _published(config, name) or derived(config, system, trace, class_id)
        slos.append(Slo(ttft_s[class_id] or slo.ttft_s, tpot_s[class_id] or slo.tpot_s))
    # A class with no requests has nothing to derive from. If it was given one target, the other is the loosest.
    loosest = np.nanmax(slos, axis=0)
    return [Slo(*np.fmin(slo, loosest).tolist()) if np.isfinite(slo).any() else slo for slo in slos]


def by_request(slos: Sequence[Slo], trace: Trace) -> NDArray[np.float64]:
    """A row of TTFT targets, and one of TPOT targets."""
    return np.array(slos, np.float64).T[:, trace.class_id]


def by_name(slos: Sequence[Slo], trace: Trace) -> dict[str, dict[str, float]]:
    """A class with no requests has no derived targets, and is left out."""
    return {name: slo._asdict() for name, slo in zip(trace.classes, slos, strict=True) if slo.ttft_s > 0}


def derived(config: Config, system: System, trace: Trace, class_id: int) -> Slo:
    """Multiples of the class's p90 TTFT and TPOT, each request running alone on a cold instance."""
    members = trace.class_id == class_id
    if not members.any():
        return Slo(np.nan, np.nan)
    inputs, outputs = trace.input_tokens[members], trace.output_tokens[members]
    ttft_s = system.step_time.prefill_s(config.engine.token_budget, inputs) + system.outside_s(inputs)
    tpot_s = system.step_time.step_s(0, 0, 1, inputs + outputs / 2)
    return Slo(
        config.slo.ttft_scale * float(percentiles(ttft_s, 90)),
        config.slo.tpot_scale * float(percentiles(tpot_s, 90)),
    )


def _given(config: Config, key: str, trace: Trace) -> list[float | None]:
    """The user's target for each class. Names match loosely, since an override cannot hold every character."""
    target = getattr(config.slo, key)
    if not isinstance(target, dict):
        return [target] * len(trace.classes)
    # The pipeline gives one setting to many named traces, and each has only some of their classes.
    public = [file.class_name for dataset in CATALOGUE.values() for file in dataset.files]
    known = trace.classes if config.trace.path else dict.fromkeys([*trace.classes, *public])
    by_class = {}
    for name, value in target.items():
        matches = [name] if name in known else [each for each in known if names.key(each) == names.key(name)]
        if len(matches) != 1:
            raise InputError(f"slo.{key}: {name!r} must name one of the classes {', '.join(known)}")
        by_class[matches[0]] = value
    return [by_class.get(name) for name in trace.classes]


def _published(config: Config, class_name: str) -> Slo | None:
    paper = config.model.paper
    if paper is None or class_name not in paper.ttft_slo_s:
        return None
    gpu = config.hardware.name if config.hardware.profile else config.hardware.gpu
    if gpu != "gb200" or config.model.tensor_parallel != paper.tensor_parallel:
        return None
    return Slo(paper.ttft_slo_s[class_name], paper.tpot_slo_s)
