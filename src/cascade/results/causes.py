"""Why a request missed its SLO."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]

CAUSES = ("queueing", "restore", "preemption", "compound", "intrinsic", "tpot", "rejected")
MET = len(CAUSES)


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
