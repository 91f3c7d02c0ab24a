"""A recording's queues, HBM and links, as means over equal slices of its time."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cascade.explain.recording import Recording, Sample

_SLICES = 200


def usage(recording: Recording) -> pd.DataFrame:
    """A row for each instance and slice. A link's column is the share of the slice in which it was busy."""
    edges_s = np.linspace(recording.start_s, recording.end_s, _SLICES + 1)
    frames = []
    for index, track in recording.tracks.items():
        times_s, *levels = np.array(track.samples).T
        columns = {
            name: _means(times_s, x, edges_s) for name, x in zip(Sample._fields[1:], levels, strict=True)
        }
        for link, transfers in track.transfers.items():
            # Busy from each start and free from each end. The maximum irons out rounding where they meet.
            turns_s = np.maximum.accumulate([edges_s[0], *(s for each in transfers for s in each[:2])])
            columns[f"{link.lower()}_busy"] = _means(turns_s, np.arange(len(turns_s)) % 2, edges_s)
        frames.append(
            pd.DataFrame({"instance": index, "start_s": edges_s[:-1], "end_s": edges_s[1:], **columns})
        )
    return pd.concat(frames, ignore_index=True)


def _means(
    times_s: NDArray[np.float64], levels: ArrayLike, edges_s: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Of a level that holds from each time until the next."""
    times_s = np.append(times_s, max(times_s[-1], edges_s[-1]))
    area = np.append(0, np.cumsum(np.diff(times_s) * np.asarray(levels)))
    return np.asarray(np.diff(np.interp(edges_s, times_s, area)) / np.diff(edges_s))
