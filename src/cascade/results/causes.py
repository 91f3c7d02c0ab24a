"""Why a request missed its SLO."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]

CAUSES = ("queueing", "restore", "preemption", "compound", "intrinsic", "tpot", "rejected", "handoff")
MET = len(CAUSES)
_PARTS_OF_TTFT = {
    "queueing": "queue_s",
    "restore": "restore_s",
    "preemption": "preemption_s",
    "prefill": "prefill_s",
    "handoff": "handoff_s",  # only a run with prefillers has this column
}
LARGEST_CAUSES = (*_PARTS_OF_TTFT, "tpot", "rejected")


def cause_ids(requests: Columns) -> NDArray[np.int64]:
    """An index into CAUSES for each request, or MET.

    A late first token is put down to an overhead if removing that one, and no other, would have met the SLO.
    """
    late_s = requests["ttft_s"] - requests["ttft_slo_s"]
    overheads = {cause: part for cause, part in _parts(requests).items() if cause != "prefill"}
    enough = {cause: requests[part] >= late_s for cause, part in overheads.items()}
    sole = np.sum(list(enough.values()), axis=0) == 1
    verdicts = {
        "rejected": requests["rejected"],
        "tpot": late_s <= 0,
        "intrinsic": requests["idle_ttft_s"] > requests["ttft_slo_s"],
        **{cause: sole & is_enough for cause, is_enough in enough.items()},
    }
    return np.select(
        [requests["met_slo"], *verdicts.values()],
        [MET, *map(CAUSES.index, verdicts)],
        CAUSES.index("compound"),
    )


def count_by_largest_cause(requests: Columns) -> dict[str, int]:
    """Count the same violations with no compound cause: a late first token goes to the largest part of its TTFT."""
    ids = requests["cause_id"]
    others = {cause: ids == CAUSES.index(cause) for cause in ("tpot", "rejected")}
    late = np.flatnonzero((ids != MET) & ~others["tpot"] & ~others["rejected"])
    parts = _parts(requests)
    largest = np.argmax([requests[part][late] for part in parts.values()], axis=0)
    counts = [*np.bincount(largest, minlength=len(parts)), *map(np.sum, others.values())]
    return dict(zip([*parts, *others], map(int, counts), strict=True))


def count_by_cause(requests: Columns) -> dict[str, int]:
    counts = dict(zip(CAUSES, np.bincount(requests["cause_id"], minlength=MET).tolist(), strict=False))
    return {cause: count for cause, count in counts.items() if cause != "handoff" or "handoff_s" in requests}


def _parts(requests: Columns) -> dict[str, str]:
    return {cause: part for cause, part in _PARTS_OF_TTFT.items() if part in requests}
