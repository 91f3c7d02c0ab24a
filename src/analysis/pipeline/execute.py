"""Runs a job from its file."""

from pathlib import Path

import msgspec

from analysis.pipeline.beyond import CollectContests, Contest
from analysis.pipeline.collect import Characterize, Collect
from analysis.pipeline.jobs import CompileEngine, FitEstimator, FitStepTime, MakeTrace, SampleKernels
from analysis.pipeline.sweeps import FindCapacity, MatchLoad, Sweep
from analysis.ttca.jobs import FitLaar, MeasureModel, RecordRetries, ReplayRetries
from analysis.validation.jobs import PlanTrials, ProfileEngine, RunTrial

_PREPARING = MakeTrace | SampleKernels | FitStepTime | CompileEngine | FitEstimator
_VALIDATING = ProfileEngine | PlanTrials | RunTrial
_RETRYING = MeasureModel | FitLaar | RecordRetries | ReplayRetries
_SIMULATING = MatchLoad | Sweep | FindCapacity | Contest | Characterize | Collect | CollectContests
_AnyJob = _PREPARING | _VALIDATING | _RETRYING | _SIMULATING


def execute(job_file: Path) -> None:
    msgspec.json.decode(job_file.read_bytes(), type=_AnyJob).run()
