"""All that is chosen before the first timed run. Every time in a plan is already multiplied by the slowdown."""

from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from analysis.validation.design import BASELINE, Trial
from analysis.validation.timed.design import TimedDesign
from analysis.validation.trials import PLAN_FILE, TRACE_FILE, rescaled
from cascade.config.schema import Config, PolicyConfig
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.planning.search import CapacityRule, highest_passing
from cascade.policy.budget import Estimator
from cascade.results.slo import by_name, class_slos
from cascade.serving.settings import EstimatorSettings
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.stats import rate_rps
from cascade.traces.store import load_trace, save_trace
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload
from profiling import systems

# What timed servers are: they schedule as on a GPU and have no pools, and the picker guesses at their caches.
_AS_SERVED = {
    "engine.async_scheduling": True,
    "memory.dram_gb": 0.0,
    "memory.nvme_gb": 0.0,
    "cluster.prefix_index": "approximate",
}


class TimedPlan(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    design: TimedDesign
    config: Config
    policies: dict[str, PolicyConfig]
    step_time: StepTime
    estimator: EstimatorSettings
    capacity_speedup: dict[int, float]  # by the number of instances
    control_speedup: float = 0.0  # the fleet's capacity behind its `control_router`

    def setting(self, trial: Trial) -> tuple[Config, System]:
        design = self.design
        instances = 1 if trial.experiment in ("low", "high") else design.fleet.instances
        capacity = self.control_speedup if trial.is_control else self.capacity_speedup[instances]
        load = design.low_load if trial.experiment.endswith("low") else design.high_load
        changes = {
            "policy": self.policies[trial.policy],
            "cluster.instances": instances,
            "cluster.router": design.fleet.router_of(trial),
            "load.speedup": load * capacity,
        }
        config = self.config.changed(changes)
        system = systems.assemble(config, self.step_time)
        return config, system._replace(estimator=Estimator(**asdict(self.estimator)))


def write_plan(
    folder: Path, design: TimedDesign, base: Config, policies: dict[str, PolicyConfig], rule: CapacityRule
) -> None:
    """Write the trace, the slowed step times and targets, and the loads into `folder`, from simulations alone."""
    config = base.changed(_AS_SERVED | {"policy": policies[BASELINE]})
    system, trace = systems.load_system(config), load_workload(config.trace, config.seed)
    slowdown, slos = design.slowdown, by_name(class_slos(config, system, trace), trace)
    slowed = {
        f"slo.{key}": {name: slowdown * slo[key] for name, slo in slos.items()}
        for key in ("ttft_s", "tpot_s")
    }
    estimator = EstimatorSettings(**system.estimator._asdict())

    def capacity(instances: int, router: str) -> float:
        keys = {"cluster.instances": instances, "cluster.router": router}
        return _capacity(config.changed(keys), system, trace, rule) / slowdown

    fleet = design.fleet
    plan = TimedPlan(
        design=design,
        config=config.changed(slowed | {"memory.hbm_tokens": system.hbm_tokens}),
        policies=policies,
        step_time=rescaled(system, slowdown).step_time,
        estimator=replace(estimator, coefficients=tuple(slowdown * each for each in estimator.coefficients)),
        capacity_speedup={count: capacity(count, fleet.router) for count in (1, fleet.instances)},
        control_speedup=capacity(fleet.instances, fleet.control_router) if fleet.control_router else 0.0,
    )
    save_trace(trace, folder / TRACE_FILE)
    write_json(folder / PLAN_FILE, plan)


def _capacity(config: Config, system: System, trace: Trace, rule: CapacityRule) -> float:
    """Find the highest speedup at which the rule's share of all requests meets its SLOs.

    The rule itself asks that of every length bin. In so short a trace one request then decides, and beyond that
    capacity so few requests miss their SLOs that no simulator could get their share wrong.
    """
    start = 1 / (rate_rps(trace) or 1)  # a slice keeps the whole trace's hours

    def passes(factor: float) -> bool:
        summary = simulate(config.changed({"load.speedup": start * factor}), system, trace).summary
        return bool(1 - summary["violation_rate"] >= rule.attainment)

    factor = highest_passing(passes, rule.tolerance)
    if factor is None:
        raise InputError("FCFS has no capacity on this trace: it meets its SLOs at every load, or at none")
    return start * factor


def read_plan(folder: Path) -> tuple[TimedPlan, Trace]:
    return read_json(folder / PLAN_FILE, TimedPlan), load_trace(folder / TRACE_FILE)
