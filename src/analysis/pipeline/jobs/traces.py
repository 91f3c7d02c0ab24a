"""The job that reads or generates a workload."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job
from cascade.config.schema import TraceConfig
from cascade.traces.store import save_trace
from cascade.traces.workloads import load_workload


class MakeTrace(Job, frozen=True):
    stage = "traces"
    suffix = ".npz"

    trace: TraceConfig
    seed: int
    needs_times: bool

    def run(self) -> None:
        trace = load_workload(self.trace, self.seed, needs_times=self.needs_times)
        print(*trace.notes, sep="\n")
        save_trace(trace, Path(self.output))
