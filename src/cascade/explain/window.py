"""Checks a window of a run, and records it."""

from cascade.errors import InputError
from cascade.explain.log_reader import record
from cascade.explain.recording import Recording
from cascade.explain.rerun import Rerun

_MAX_STEPS = 300_000  # about a minute's work, and 100 MB of timeline
_MIN_WINDOW_S = 1e-3


def record_window(run: Rerun, start_s: float, end_s: float, instances: list[int] | None) -> Recording:
    """A window that outlasts the run ends with it."""
    requests, cluster = run.result.requests, run.config.cluster
    count = cluster.instances + cluster.prefill_instances
    first_s, last_s = requests.arrival_s.min(), (requests.arrival_s + requests.e2e_s.fillna(0)).max()
    if end_s - start_s < _MIN_WINDOW_S:
        raise InputError(f"window_s=[{start_s:g},{end_s:g}] must end at least a millisecond after it starts")
    if start_s >= last_s or end_s <= first_s:
        raise InputError(
            f"window_s=[{start_s:g},{end_s:g}] is outside the run, from {first_s:g} to {last_s:g} s"
        )
    watched = sorted(set(instances or range(count)))
    if watched[-1] >= count:
        raise InputError(f"there is no instance {watched[-1]}: the run has 0 to {count - 1}")
    end_s = min(end_s, float(last_s) + _MIN_WINDOW_S)
    steps_per_s = run.result.summary["steps"] * len(watched) / count / max(last_s - first_s, _MIN_WINDOW_S)
    if steps_per_s * (end_s - max(start_s, first_s)) > _MAX_STEPS:
        raise InputError(
            f"that window would hold over {_MAX_STEPS:,} steps; keep window_s within "
            f"{_MAX_STEPS // steps_per_s:,.0f} s, or name fewer instances, such as instances=[0]"
        )
    return record(run, watched, start_s, end_s)
