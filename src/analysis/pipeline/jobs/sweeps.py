"""The jobs that simulate. Each holds many simulations, since starting a process costs as much as one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from analysis.pipeline.paths import link
from cascade.config.schema import Config
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.planning import search
from cascade.planning.search import CapacityRule, OperatingPoint, Probe
from cascade.results.slo import Slo
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace

# Attainment in every length bin, with and without a bound on the p99 TTFT; and attainment of all requests.
CAPACITY_RULES = ("by_length", "by_length_shedding", "overall")
_AT_CAPACITY = ("speedup", "qps", "ttft_p99_s", "violation_rate")
_PROBED = "{policy} on {trace}, {instances} instances, ×{speedup:.4f}: {violation_rate:.1%}"


class Points(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    by_trace: dict[str, OperatingPoint]


class MatchLoad(Job, frozen=True):
    """Finds each trace's matched point: the instances and the speedup at which FCFS has `violation_rate`."""

    stage = "points"

    scenarios: list[Scenario]  # of one model and seed under FCFS, one a trace
    near: list[str | None]  # for each, the points of the first seed, whose instances a later seed keeps
    violation_rate: float

    def inputs(self) -> list[str]:
        return [file for scenario in self.scenarios for file in scenario.files()] + list(
            filter(None, self.near)
        )

    def run(self) -> None:
        points = {}
        for scenario, near in zip(self.scenarios, self.near, strict=True):
            config, probe = scenario.config, prober(scenario.config, *scenario.load())
            if near:
                start = read_json(Path(near), Points).by_trace[config.trace.name]
                points[config.trace.name] = search.matched_near(probe, start, self.violation_rate)
            else:
                instances = config.cluster.instances
                points[config.trace.name] = search.matched_point(probe, instances, self.violation_rate)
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
    keep_requests: list[str]  # the runs whose requests.parquet is written

    def inputs(self) -> list[str]:
        return [file for run in self.runs.values() for file in run.files()]

    def run(self) -> None:
        for name, run in self.runs.items():
            if self._reused(name):
                print(f"{name}: taken from an earlier job", flush=True)
                continue
            result = simulate(run.config(), *run.scenario.load())
            result.write(Path(self.output, name), requests=name in self.keep_requests)
            print(f"{name}: {result.summary['violation_rate']:.1%} missed", flush=True)

    def _reused(self, name: str) -> bool:
        """Link the run's files from any other job that has them, so that a wider grid simulates only what is new."""
        files = ["requests.parquet"] * (name in self.keep_requests) + ["manifest.json", "summary.json"]
        for summary in Path(self.output).parent.glob(f"*/{name}/summary.json"):
            with suppress(FileNotFoundError):  # that job kept no requests, or Snakemake is removing it
                for file in files:
                    link(summary.with_name(file), Path(self.output, name, file))
                return True
        return False


class Capacities(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    rows: list[dict[str, Any]]


class FindCapacity(Job, frozen=True):
    """Finds the highest rate at which each run meets each of the CAPACITY_RULES. They share their probes."""

    stage = "capacities"

    runs: list[Run]
    rule: CapacityRule

    def inputs(self) -> list[str]:
        return [file for run in self.runs for file in run.files()]

    def run(self) -> None:
        rows = [row for run in self.runs for row in self._rows(run)]
        write_json(Path(self.output), Capacities(rows=rows))

    def _rows(self, run: Run) -> Iterator[dict[str, Any]]:
        config = run.config()
        probe, instances = prober(config, *run.scenario.load()), config.cluster.instances

        def overall(speedup: float) -> bool:
            return bool(1 - probe(instances, speedup)["violation_rate"] >= self.rule.attainment)

        speedups = [search.capacity(probe, instances, self.rule, shedding=each) for each in (False, True)]
        speedups.append(search.highest_passing(overall, self.rule.tolerance))
        for rule, speedup in zip(CAPACITY_RULES, speedups, strict=True):
            summary = probe(instances, speedup or 1.0)
            row = {
                key: summary[key] for key in ("model", "trace", "policy", "instances", "synthetic", "source")
            }
            found = {key: summary[key] if speedup else None for key in _AT_CAPACITY}
            yield row | {"rule": rule, "shedding": rule != "by_length"} | found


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
