"""The jobs that simulate. Each holds many simulations, since starting a process costs as much as one."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from cascade.config.schema import Config
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.planning import search
from cascade.planning.search import CapacityRule, OperatingPoint, Probe
from cascade.results.slo import Slo
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace

_PROBED = "{policy} on {trace}, {instances} instances, ×{speedup:.4f}: {violation_rate:.1%}"


class Points(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    by_trace: dict[str, OperatingPoint]


class MatchLoad(Job, frozen=True):
    """Finds each trace's matched point: the instances and the speedup at which FCFS has `violation_rate`."""

    stage = "points"

    scenarios: list[Scenario]  # of one model under FCFS, one a trace
    violation_rate: float

    def inputs(self) -> list[str]:
        return [file for scenario in self.scenarios for file in scenario.files()]

    def run(self) -> None:
        points = {
            scenario.config.trace.name: search.matched_point(
                prober(scenario.config, *scenario.load()),
                scenario.config.cluster.instances,
                self.violation_rate,
            )
            for scenario in self.scenarios
        }
        write_json(Path(self.output), Points(by_trace=points))


class Run(msgspec.Struct, frozen=True):
    """One simulation, placed relative to an operating point."""

    scenario: Scenario
    points: str | None  # MatchLoad's output, or None to keep the scenario's own instances and rate
    fewer_instances: int = 0
    load_factor: float = 1.0

    def files(self) -> list[str]:
        return self.scenario.files() + ([self.points] if self.points else [])

    def config(self) -> Config:
        config = self.scenario.config
        point = OperatingPoint(config.cluster.instances, 1.0)
        if self.points:
            point = read_json(Path(self.points), Points).by_trace[config.trace.name]
        instances = max(point.instances - self.fewer_instances, 1)
        return _placed(config, instances, point.speedup * self.load_factor)


class Sweep(Job, frozen=True):
    """Simulates a batch of runs, and writes each one's result into a folder of its own."""

    stage = "sweeps"
    suffix = ""

    runs: dict[str, Run]  # by the name of its folder in the output
    keep_requests: bool

    def inputs(self) -> list[str]:
        return [file for run in self.runs.values() for file in run.files()]

    def run(self) -> None:
        for name, run in self.runs.items():
            result = simulate(run.config(), *run.scenario.load())
            result.write(Path(self.output, name), requests=self.keep_requests)
            print(f"{name}: {result.summary['violation_rate']:.1%} missed", flush=True)


class Capacities(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    rows: list[dict[str, Any]]


class FindCapacity(Job, frozen=True):
    """Finds the highest rate at which each scenario meets the rule, with and without shedding."""

    stage = "capacities"

    scenarios: list[Scenario]
    rule: CapacityRule

    def inputs(self) -> list[str]:
        return [file for scenario in self.scenarios for file in scenario.files()]

    def run(self) -> None:
        rows = []
        for scenario in self.scenarios:
            probe, instances = prober(scenario.config, *scenario.load()), scenario.config.cluster.instances
            for shedding in (False, True):
                speedup = search.capacity(probe, instances, self.rule, shedding=shedding)
                summary = probe(instances, speedup or 1.0)
                row = {key: summary[key] for key in ("model", "trace", "policy", "instances", "synthetic")}
                found = {key: summary[key] if speedup else None for key in ("speedup", "qps", "ttft_p99_s")}
                rows.append(row | {"shedding": shedding} | found)
        write_json(Path(self.output), Capacities(rows=rows))


def prober(config: Config, system: System, trace: Trace, slos: Sequence[Slo] = ()) -> Probe:
    """Return a function that simulates a size and a speedup, once each. The speedup multiplies that of `config`."""

    @cache
    def probe(instances: int, speedup: float) -> dict[str, Any]:
        summary = simulate(_placed(config, instances, speedup), system, trace, slos).summary
        print(_PROBED.format(**summary))
        return summary

    return probe


def _placed(config: Config, instances: int, speedup: float) -> Config:
    return config.changed({"cluster.instances": instances, "load.speedup": config.load.speedup * speedup})
