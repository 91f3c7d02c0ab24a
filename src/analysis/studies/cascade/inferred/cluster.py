"""One of the paper's clusters on one trace, with other values for what the paper leaves unknown."""

import dataclasses
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from analysis.pipeline.jobs.scenario import Scenario
from analysis.studies.cascade.inferred import paper
from analysis.studies.cascade.inferred.design import Changes, Table3, Values, split
from cascade.config.schema import Config, PolicyConfig
from cascade.files import digest
from cascade.policy.budget import Estimator
from cascade.results.slo import class_slos, derived
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.simulation import simulate, source_label
from cascade.traces.trace import Trace
from profiling.estimator_fit import fit_estimator

_SWINGS = 4  # in a trace, so Mixed has one every half hour
_BUSY_CONTEXT_TOKENS = 4096


class PaperCluster:
    def __init__(self, config: Config, system: System, trace: Trace) -> None:
        self.config, self.system, self.trace = config, system, trace
        self.model, self.seed, self.source = config.model.name, config.seed, source_label(trace, system)
        self._slos = class_slos(config, system, trace)  # they stay, however slow the steps become
        self._summaries: dict[str, paper.Summary] = {}
        self._estimators: dict[str, Estimator] = {}

    @classmethod
    def load(cls, scenario: Scenario) -> "PaperCluster":
        return cls(scenario.config, *scenario.load())

    def number(self, key: str, value: float | Table3) -> float:
        """Return `value`, or the scale that it names: Table III's targets over those that its rule gives us."""
        if not isinstance(value, str):
            return value
        ratios = self._table3[:, int(key == "decode_scale")]
        return float(ratios.max() if value == "table3_most" else np.exp(np.log(ratios).mean()))

    def violation_rate(self, values: Values) -> float:
        """Return the share of requests that miss under the cluster's own policy, which is FCFS."""
        return float(self._summary(values, self.config.policy, 0)["violation_rate"])

    def measures(self, values: Values, policy: PolicyConfig | None = None) -> dict[str, float]:
        policy = policy or self.config.policy
        has_fewer = self.model in paper.FEWER_MODELS and policy.name in paper.FEWER_POLICIES
        fewer = self._summary(values, policy, paper.FEWER_INSTANCES) if has_fewer else None
        fcfs = self._summary(values, self.config.policy, 0)
        return paper.measures(paper.Runs(self._summary(values, policy, 0), fewer, fcfs))

    def busy_step_ms(self, values: Values) -> float:
        """Return the time of a step whose slots and token budget are full."""
        engine, step_time = self.config.engine, self._step_time(split(self.config, values)[1])
        decodes = engine.slots - 1
        step_s = step_time.step_s(engine.token_budget - decodes, 0, decodes, decodes * _BUSY_CONTEXT_TOKENS)
        return 1e3 * float(step_s)

    @cached_property
    def _table3(self) -> np.ndarray:
        ours = [derived(self.config, self.system, self.trace, each) for each in range(len(self._slos))]
        return np.divide(self._slos, ours)

    def _step_time(self, changes: Changes) -> StepTime:
        prefill = changes.step_scale * self.number("prefill_scale", changes.prefill_scale)
        decode = changes.step_scale * self.number("decode_scale", changes.decode_scale)
        return scaled(
            self.system.step_time, self.config.engine.token_budget, prefill, decode, changes.mixed_share
        )

    def _estimator(self, step_time: StepTime) -> Estimator:
        """Fitted again, as it would be on hardware with these step times."""
        if (key := digest(step_time)) not in self._estimators:
            system = self.system._replace(step_time=step_time)
            self._estimators[key] = fit_estimator(self.config, system).estimator
        return self._estimators[key]

    def _summary(self, values: Values, policy: PolicyConfig, fewer_instances: int) -> paper.Summary:
        config, changes = split(self.config, values)
        instances = config.cluster.instances - fewer_instances
        config = config.changed({"policy": policy, "cluster.instances": instances})
        if (key := digest(config, changes)) not in self._summaries:
            hbm_tokens = int(self.system.hbm_tokens * changes.hbm_scale)
            system = self.system._replace(step_time=self._step_time(changes), hbm_tokens=hbm_tokens)
            if policy != self.config.policy:  # FCFS reads no estimate
                system = system._replace(estimator=self._estimator(system.step_time))
            summary = simulate(config, system, swung(self.trace, changes.swing), self._slos).summary
            print(f"{self.model} × {instances}, seed {self.seed}, {policy.name}, {values}:", end=" ")
            print(f"{summary['violation_rate']:.1%} missed", flush=True)
            self._summaries[key] = summary
        return self._summaries[key]


def scaled(
    step_time: StepTime, chunk_tokens: int, prefill: float, decode: float, mixed_share: float
) -> StepTime:
    """Scale the times of a lone decode and of a lone chunk apart. Other steps keep their place between the two."""
    one_ms, chunk_ms = (1e3 * step_time.base_s([1, chunk_tokens])).tolist()
    slope = max(prefill * chunk_ms - decode * one_ms, 0) / (chunk_ms - one_ms)  # more tokens never take less
    return replace(
        step_time,
        base_ms=tuple(decode * one_ms + slope * (ms - one_ms) for ms in step_time.base_ms),
        mixed_ms=prefill * step_time.mixed_ms + mixed_share * decode * one_ms,
        pair_ms=prefill * step_time.pair_ms,
        kv_token_ms=decode * step_time.kv_token_ms,
        decode_ms=decode * step_time.decode_ms,
    )


def swung(trace: Trace, swing: float) -> Trace:
    """Multiply the rate by 1 + `swing` × a cosine. The requests, their order and their span stay."""
    if not swing:
        return trace
    turns = np.linspace(0, 2 * np.pi * _SWINGS, 1000 * _SWINGS)
    radian_s, first_s = np.ptp(trace.arrival_s) / turns[-1], trace.arrival_s[0]
    arrived = turns + swing * np.sin(turns)
    arrival_s = first_s + radian_s * np.interp((trace.arrival_s - first_s) / radian_s, arrived, turns)
    return dataclasses.replace(trace, arrival_s=arrival_s)
