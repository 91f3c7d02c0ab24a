"""Runs a job from its file."""

from pathlib import Path
from typing import cast

from analysis.pipeline.beyond import CollectContests, Contest
from analysis.pipeline.collect import Characterize, Collect
from analysis.pipeline.jobs import CompileEngine, FitEstimator, FitStepTime, Job, MakeTrace, SampleKernels
from analysis.pipeline.sweeps import FindCapacity, MatchLoad, Sweep
from analysis.studies.laar.jobs import FitLaar, MeasureModel, RecordRetries, ReplayRetries
from analysis.validation.jobs import PlanTrials, ProfileEngine, RunTrial
from cascade.files import read_json

_PREPARING = MakeTrace | SampleKernels | FitStepTime | CompileEngine | FitEstimator
_VALIDATING = ProfileEngine | PlanTrials | RunTrial
_RETRYING = MeasureModel | FitLaar | RecordRetries | ReplayRetries
_SIMULATING = MatchLoad | Sweep | FindCapacity | Contest | Characterize | Collect | CollectContests
_AnyJob = _PREPARING | _VALIDATING | _RETRYING | _SIMULATING


def execute(job_file: Path) -> None:
    read_json(job_file, cast(type[Job], _AnyJob)).run()
