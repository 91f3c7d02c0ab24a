"""Why a request missed its SLO."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]

CAUSES = ("queueing", "restore", "preemption", "compound", "intrinsic", "tpot", "rejected")
MET = len(CAUSES)
_PARTS_OF_TTFT = {
    "queueing": "queue_s",
    "restore": "restore_s",
    "preemption": "preemption_s",
    "prefill": "prefill_s",
}
LARGEST_CAUSES = (*_PARTS_OF_TTFT, "tpot", "rejected")


def cause_ids(requests: Columns) -> NDArray[np.int64]:
    """An index into CAUSES for each request, or MET.

    A late first token is put down to an overhead if removing that one, and no other, would have met the SLO.
    """
    late_s = requests["ttft_s"] - requests["ttft_slo_s"]
    enough = [requests[part] >= late_s for part in ("queue_s", "restore_s", "preemption_s")]
    sole = np.sum(enough, axis=0) == 1
    verdicts = {
        "rejected": requests["rejected"],
        "tpot": late_s <= 0,
        "intrinsic": requests["idle_ttft_s"] > requests["ttft_slo_s"],
        "queueing": sole & enough[0],
        "restore": sole & enough[1],
        "preemption": sole & enough[2],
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
    largest = np.argmax([requests[part][late] for part in _PARTS_OF_TTFT.values()], axis=0)
    counts = [*np.bincount(largest, minlength=len(_PARTS_OF_TTFT)), *map(np.sum, others.values())]
    return dict(zip(LARGEST_CAUSES, map(int, counts), strict=True))
