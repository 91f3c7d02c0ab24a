"""Synthetic stand-ins for the Bailian traces and for Weka's, shaped by their published statistics."""

from pathlib import Path

import numpy as np

from cascade.errors import InputError
from cascade.traces import limits
from cascade.traces.cache import cached, checksum
from cascade.traces.catalogue import BAILIAN_FILES, CLASSES
from cascade.traces.mixes import sample_conversations
from cascade.traces.seeds import Stream, generator
from cascade.traces.standin.export import write_bailian
from cascade.traces.standin.generate import generate
from cascade.traces.standin.sessions import USUAL_REQUESTS, generate_sessions
from cascade.traces.stats import TABLE_II
from cascade.traces.trace import Trace, merge

CALIBRATION_REQUESTS = 20_000


def standin(class_name: str, seed: int) -> Trace:
    """Two hours of one class, at full size."""
    rng = generator(seed, Stream.EVALUATION, class_name)
    return cached(("standin", class_name, seed), lambda: generate(class_name, rng))


def agentic(requests: int | None, seed: int) -> Trace:
    """Sessions of coding agents with at least this many requests. A smaller trace is a sample of the usual one."""
    if requests and requests > limits.MAX_ROWS:
        raise InputError(f"trace.requests={requests} is over the limit of {limits.MAX_ROWS:,}")
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(Stream.AGENTIC,)))
    return generate_sessions(max(requests or 0, USUAL_REQUESTS), rng)


def calibration_trace(seed: int) -> Trace:
    """A thinned Mixed stand-in for fitting, from a random stream that no evaluation uses."""
    share = CALIBRATION_REQUESTS / TABLE_II["mixed"]["requests"]

    def thinned(class_name: str) -> Trace:
        rng = generator(seed, Stream.CALIBRATION, class_name)
        whole = generate(class_name, rng)
        return sample_conversations(whole, round(share * len(whole)), rng)

    return cached(("calibration", seed), lambda: merge("calibration", [thinned(name) for name in CLASSES]))


def write_standin(folder: Path, seed: int) -> list[Path]:
    """Write the four classes under Bailian's file names and in its format, and return their paths."""
    paths = {class_name: folder / file.name for class_name, file in BAILIAN_FILES.items()}
    for class_name, path in paths.items():
        if path.is_file() and checksum(path) == BAILIAN_FILES[class_name].sha256:
            raise InputError(f"{path} is the real trace; write the stand-in to another folder")
    for class_name, path in paths.items():
        write_bailian(standin(class_name, seed), path)
    return list(paths.values())
