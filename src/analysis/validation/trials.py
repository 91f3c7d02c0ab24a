"""All that is fitted or chosen before the first scored run."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from analysis.pipeline.jobs.sweeps import prober
from analysis.validation.design import BASELINE, Design, Trial
from cascade.config.schema import LONE_INSTANCE, Config, PolicyConfig
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json, write_json
from cascade.planning.search import CapacityRule, capacity
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.traces.stats import rate_rps
from cascade.traces.store import load_trace, save_trace
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload
from profiling import systems
from profiling.estimator_fit import EstimatorFit
from profiling.profile import read_profile
from profiling.step_fit import fit_step_time

PROFILE_FILE, PLAN_FILE, TRACE_FILE = "profile.json", "plan.json", "trace.npz"


class TrialPlan(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    design: Design
    config: Config
    policies: dict[str, PolicyConfig]
    step_time: StepTime
    fit: EstimatorFit
    capacity_speedup: float

    def load(self, trial: Trial) -> float:
        return self.design.low_load if trial.experiment == "low" else self.design.high_load

    def setting(self, trial: Trial) -> tuple[Config, System]:
        changes = {
            "policy": self.policies[trial.policy],
            "load.speedup": self.load(trial) * self.capacity_speedup,
        }
        if trial.experiment == "throttled":
            tiers = self.design.throttled
            changes |= {
                f"memory.{key}": getattr(tiers, key) for key in ("hbm_tokens", "dram_gb", "nvme_gb_s")
            }
            changes["memory.nvme_gb"] = 1e6  # vLLM's disk tier never evicts
        config = self.config.changed(changes)
        return config, systems.assemble(config, self.step_time, self.fit)


def write_plan(
    folder: Path, design: Design, base: Config, policies: dict[str, PolicyConfig], rule: CapacityRule
) -> None:
    """Write the fits, the loads and the trace into `folder`, from its profile and from simulations alone."""
    profile_file = str(folder / PROFILE_FILE)
    profile = read_profile(profile_file)
    sliced = {f"trace.{key}": value for key, value in msgspec.structs.asdict(design.trace).items()}
    config = base.changed(profile.settings() | LONE_INSTANCE | sliced | {"policy": policies[BASELINE]})
    step_time = fit_step_time(profile)
    profiled = config.changed({"hardware.profile": profile_file})
    fit = systems.calibrate(profiled, step_time)
    system = systems.assemble(profiled, step_time, fit)
    config = config.changed({"memory.hbm_tokens": system.hbm_tokens})
    trace = load_workload(config.trace, config.seed)
    longest = int((trace.input_tokens + trace.output_tokens).max())
    if longest > system.context_tokens:
        raise InputError(
            f"a request has {longest} tokens, and the server's context {system.context_tokens}: "
            "lower validate.trace.input_scale, or raise validate.profile.server.context_tokens"
        )

    # A slice keeps the whole trace's hours, so the search starts from a request a second, and not from its rate.
    probe, start = prober(config, system, trace), 1 / (rate_rps(trace) or 1)
    factor = capacity(lambda instances, factor: probe(instances, start * factor), 1, rule, shedding=False)
    if factor is None:
        raise InputError("FCFS has no capacity on this slice: it meets its SLOs at every load, or at none")
    plan = TrialPlan(
        design=design,
        config=config,
        policies=policies,
        step_time=step_time,
        fit=fit,
        capacity_speedup=start * factor,
    )
    save_trace(trace, folder / TRACE_FILE)
    write_json(folder / PLAN_FILE, plan)


def read_plan(folder: Path) -> tuple[TrialPlan, Trace]:
    return read_json(folder / PLAN_FILE, TrialPlan), load_trace(folder / TRACE_FILE)


def rescaled(system: System, ratio: float) -> System:
    """Multiply every step time by `ratio`."""
    steps = system.step_time
    terms = {
        name: ratio * getattr(steps, name) for name in ("mixed_ms", "pair_ms", "kv_token_ms", "decode_ms")
    }
    return system._replace(
        step_time=replace(steps, base_ms=tuple(ratio * ms for ms in steps.base_ms), **terms)
    )
