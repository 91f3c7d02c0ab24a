"""The job that fills a part of the league table."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.scenario import Scenario
from analysis.pipeline.jobs.sweeps import Capacities
from analysis.studies.league.tuning import Best, Option, Probe, capacity, tuned
from cascade.config.schema import Config, PolicyConfig
from cascade.files import read_json, write_json
from cascade.planning.search import CapacityRule, Summary
from cascade.planning.sessions import plans_sessions
from cascade.results.slo import class_slos
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.simulation import simulate, source_label
from profiling import systems
from profiling.estimator_fit import EstimatorFit

_FIRST_SESSIONS = 16  # an instance


class Setting(msgspec.Struct, frozen=True):
    name: str
    half: str
    scenario: Scenario
    options: list[Option]


class RankPolicies(Job, frozen=True):
    """Finds each policy's capacity on each setting."""

    stage = "league"

    settings: list[Setting]
    tuned: list[PolicyConfig]  # these get the best of a setting's options
    untuned: list[PolicyConfig]  # and these run as the setting has it
    full_grid: bool  # the first policy always gets it, and the others start from its best
    rule: CapacityRule

    def inputs(self) -> list[str]:
        return [file for setting in self.settings for file in setting.scenario.files()]

    def run(self) -> None:
        write_json(
            Path(self.output), Capacities(rows=[row for each in self.settings for row in self._rank(each)])
        )

    def _rank(self, setting: Setting) -> list[dict[str, Any]]:
        print(setting.name, flush=True)
        cluster, config = _Cluster(setting.scenario), setting.scenario.config
        given = Option(config.engine.token_budget, config.cluster.router)
        near = Best(
            given, _FIRST_SESSIONS * config.cluster.instances if cluster.has_sessions else config.load.speedup
        )
        rows: list[dict[str, Any]] = []
        for policy in (*self.tuned, *self.untuned):
            probe = cluster.prober(policy)
            if policy in self.tuned:
                best = tuned(probe, self.rule, setting.options, near, full_grid=self.full_grid or not rows)
            else:
                best = capacity(probe, self.rule, given, near.load)
            near = best if best.load and not rows else near
            summary = probe(*best) if best.load else {}
            rows.append(
                {"setting": setting.name, "half": setting.half, "policy": policy.name}
                | cluster.row(best, summary)
            )
        return rows


class _Cluster:
    """Simulates one setting. Its load is the sessions in flight if it has sessions, and otherwise a speedup."""

    def __init__(self, scenario: Scenario) -> None:
        self.config, self.step_time = scenario.config, read_json(Path(scenario.step_time), StepTime)
        system, self.trace = scenario.load()
        self.has_sessions = plans_sessions(self.trace, self.config.load)
        # Derived targets depend on the token budget, and all options must be held to the same.
        self.slos = class_slos(self.config, system, self.trace)
        self.source = source_label(self.trace, system)
        self._fits = {self.config.engine.token_budget: read_json(Path(scenario.estimator), EstimatorFit)}

    def prober(self, policy: PolicyConfig) -> Probe:
        @cache
        def run(option: Option, load: float) -> Summary:
            keys = {
                "policy": policy,
                "engine.token_budget": option.token_budget,
                "cluster.router": option.router,
            }
            keys["load.concurrency" if self.has_sessions else "load.speedup"] = load
            config = self.config.changed(keys)
            summary = simulate(config, self._system(config), self.trace, self.slos).summary
            print(policy.name, *option, f"at {load:.4g}: {summary['worst_bin_attainment']:.1%}", flush=True)
            return summary

        return lambda option, load: run(option, max(int(load), 1) if self.has_sessions else load)

    def row(self, best: Best, summary: Summary) -> dict[str, Any]:
        return {
            "capacity": summary.get("concurrency" if self.has_sessions else "qps", 0),
            "unit": "sessions" if self.has_sessions else "requests/s",
            **(best.option._asdict() if summary else {}),
            "source": self.source,
        }

    def _system(self, config: Config) -> System:
        """Each budget has an estimator of its own, and the largest step decides the KV cache's size."""
        if (token_budget := config.engine.token_budget) not in self._fits:
            self._fits[token_budget] = systems.calibrate(config, self.step_time)
        return systems.with_prefiller(
            config, systems.assemble(config, self.step_time, self._fits[token_budget])
        )
