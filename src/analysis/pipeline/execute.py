"""Runs a job from its file."""

from pathlib import Path

import msgspec

from analysis.pipeline.beyond import CollectContests, Contest
from analysis.pipeline.collect import Characterize, Collect
from analysis.pipeline.jobs import CompileEngine, FitEstimator, FitStepTime, MakeTrace, SampleKernels
from analysis.pipeline.sweeps import FindCapacity, MatchLoad, Sweep
from analysis.validation.jobs import PlanTrials, ProfileEngine, RunTrial

_PREPARING = MakeTrace | SampleKernels | FitStepTime | CompileEngine | FitEstimator
_VALIDATING = ProfileEngine | PlanTrials | RunTrial
_BEYOND = Contest | CollectContests
_AnyJob = _PREPARING | _VALIDATING | _BEYOND | MatchLoad | Sweep | FindCapacity | Characterize | Collect


def execute(job_file: Path) -> None:
    msgspec.json.decode(job_file.read_bytes(), type=_AnyJob).run()
