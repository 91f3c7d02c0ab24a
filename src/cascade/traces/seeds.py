"""Random streams that are independent by purpose and class, whatever the seeds."""

from enum import IntEnum

import numpy as np

from cascade.traces.catalogue import CLASSES


class Stream(IntEnum):
    EVALUATION = 0
    CALIBRATION = 1
    MIX = 2
    ARRIVALS = 3
    SYNTHETIC = 4
    ROUTER = 5
    AGENTIC = 100


def generator(seed: int, stream: Stream, class_name: str) -> "np.random.Generator":  # slow to import
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, CLASSES.index(class_name))))
