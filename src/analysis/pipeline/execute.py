"""Runs a job from its file."""

from pathlib import Path

import msgspec

from analysis.pipeline.collect import Characterize, Collect
from analysis.pipeline.jobs import FitEstimator, FitStepTime, MakeTrace, SampleKernels
from analysis.pipeline.sweeps import FindCapacity, MatchLoad, Sweep

_PREPARING = MakeTrace | SampleKernels | FitStepTime | FitEstimator
_AnyJob = _PREPARING | MatchLoad | Sweep | FindCapacity | Characterize | Collect


def execute(job_file: Path) -> None:
    msgspec.json.decode(job_file.read_bytes(), type=_AnyJob).run()
