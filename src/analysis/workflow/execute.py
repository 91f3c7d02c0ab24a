"""Runs a job from its file."""

from pathlib import Path
from typing import cast

from analysis.pipeline.jobs.collect import Collect
from analysis.pipeline.jobs.estimators import CompileEngine, FitEstimator
from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.step_times import FitStepTime, SampleKernels
from analysis.pipeline.jobs.sweeps import FindCapacity, MatchLoad, Sweep
from analysis.pipeline.jobs.traces import MakeTrace
from analysis.studies.cascade.characterize import Characterize
from analysis.studies.cascade.inferred.job import InferPoint
from analysis.studies.cascade.plus import CollectComparisons, CompareCapacities
from analysis.studies.laar.jobs import FitLaar, MeasureModel, RecordRetries, ReplayRetries
from analysis.studies.league.job import RankPolicies
from analysis.validation.jobs import PlanTrials, ProfileEngine, RunTrial
from analysis.validation.timed.jobs import PlanTimedRuns, RecordTimedRuns
from analysis.workflow.drawing import Draw, WriteSection
from cascade.files import read_json

_PREPARING = MakeTrace | SampleKernels | FitStepTime | CompileEngine | FitEstimator
_VALIDATING = ProfileEngine | PlanTrials | RunTrial | PlanTimedRuns | RecordTimedRuns
_RETRYING = MeasureModel | FitLaar | RecordRetries | ReplayRetries
_SIMULATING = (
    MatchLoad | Sweep | FindCapacity | CompareCapacities | Characterize | Collect | CollectComparisons
)
_AnyJob = _PREPARING | _VALIDATING | _RETRYING | _SIMULATING | Draw | WriteSection | InferPoint | RankPolicies


def execute(job_file: Path) -> None:
    read_json(job_file, cast(type[Job], _AnyJob)).run()
