"""Which simulations a study needs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from analysis.pipeline.jobs.collect import Cell, Collect
from analysis.pipeline.jobs.sweeps import FindCapacity, MatchLoad, Run
from analysis.pipeline.store import Store, output_path
from analysis.studies.cascade.characterize import Characterize
from analysis.studies.cascade.design import POINTS, Point, Study
from analysis.studies.cascade.plus import PLUS, PUBLISHED, CollectComparisons, CompareCapacities
from cascade.config.schema import Config, PolicyConfig, TraceConfig
from cascade.errors import InputError
from cascade.traces.stats import TABLE_II
from cascade.traces.workloads import PUBLIC

# The paper removes instances from these two.
_FIGURE_13_MODELS = ("qwen25_72b", "llama3_405b")
_INSTANT_LINKS = {
    "memory.dram_gb_s": 1e12,
    "memory.nvme_gb_s": 1e12,
    "memory.dram_latency_ms": 0,
    "memory.nvme_latency_ms": 0,
}

Variant = tuple[str, float | None, Run]  # what differs from the main run, its value, and the run


def plan_study(store: Store, study: Study, folder: Path) -> None:
    """Add the study's jobs to the store, with those that gather their results in `folder`."""
    cells, capacities = [], []
    comparisons: list[str] = []
    for config in study.configs:
        planner = _ModelPlanner(store, study, config)
        cells += planner.cells()
        capacities += planner.capacities()
        comparisons += planner.comparisons()
    store.add(Collect(cells, capacities, _characterize(store, study), output=str(folder / "metrics.csv")))
    store.add(CollectComparisons(comparisons, output=str(folder / "beyond.csv")))


class _ModelPlanner:
    def __init__(self, store: Store, study: Study, config: Config) -> None:
        self.store, self.study, self.experiment, self.config = store, study, study.experiment, config
        self.points: dict[str, str] = {}
        for family, traces in self._families().items():
            fcfs = [
                store.scenario(config.changed({"trace": trace, "policy": _fcfs(study)})) for trace in traces
            ]
            rate = self.experiment.matched_violation_rate
            output = output_path(MatchLoad, f"{config.model.name}-{family}", (fcfs, rate))
            store.add(MatchLoad(fcfs, rate, output=output))
            self.points |= {trace.name: output for trace in traces}

    def cells(self) -> list[Cell]:
        cells = []
        for family, traces in self._families().items():
            points = POINTS if family == "focus" else POINTS[1:]
            main: list[Variant] = [
                ("", None, self._run(point, {"trace": trace, "policy": policy}))
                for trace in traces
                for point in points
                for policy in self.study.policies
            ]
            cells += self._cells("main", main, family, keep_requests=family != "other")
        for name, variants in {
            "instances": self._instances,
            "load": self._load,
            "ablation": self._ablations,
            "sensitivity": self._sensitivity,
            "seeds": self._seeds,
            "free_restores": self._free_restores,
        }.items():
            cells += self._cells(name, [variant for point in POINTS for variant in variants(point)])
        return cells

    def capacities(self) -> list[str]:
        rule, outputs = self.experiment.capacity, []
        for trace in self.study.traces if rule.all_traces else [self.config.trace]:
            configs = [
                self.config.changed({"trace": trace, "policy": policy}) for policy in self.study.policies
            ]
            for side in ("baselines", "studied"):
                scenarios = [self.store.scenario(config) for config in configs if self._side(config) == side]
                key = (scenarios, rule.attainment, rule.ttft_p99_s, rule.tolerance)
                output = output_path(FindCapacity, f"{self.config.model.name}-{trace.name}-{side}", key)
                outputs.append(self.store.add(FindCapacity(scenarios, rule, output=output)))
        return outputs

    def comparisons(self) -> Iterator[str]:
        """Plan the jobs that compare `cascade_plus` with the other policies, and yield their outputs.

        The studied trace runs at the paper's point. The others are lighter, and take the matched one.
        """
        plus, rule = self.experiment.plus, self.experiment.capacity
        for trace in dict.fromkeys([self.config.trace, *(self.study.traces if plus.all_traces else [])]):
            focus = trace == self.config.trace
            for seed in plus.seeds:
                policies = {
                    name: [
                        self._run("paper" if focus else "matched", each | {"trace": trace, "seed": seed})
                        for each in options
                    ]
                    for name, options in self._compared_policies(focus)
                }
                key = (policies, rule, plus.overload)
                output = output_path(CompareCapacities, f"{self.config.model.name}-{trace.name}-{seed}", key)
                yield self.store.add(CompareCapacities(policies, rule, plus.overload, output=output))

    def _compared_policies(self, focus: bool) -> Iterator[tuple[str, list[dict[str, object]]]]:
        plus, policy = self.experiment.plus, self.study.built_in
        budgets = [{"engine.token_budget": tokens} for tokens in plus.token_budgets]
        yield PUBLISHED, [{"policy": policy(PUBLISHED)}]
        yield f"{PUBLISHED}: best budget", [{"policy": policy(PUBLISHED), **budget} for budget in budgets]
        for name in plus.same_router if focus else []:
            routed = {"policy": policy(name), "policy.route_by_load": True}
            yield f"{name}: best budget, same router", [{**routed, **budget} for budget in budgets]
        yield PLUS, [{"policy": policy(PLUS)}]
        for name, switches in plus.ablations.items() if focus else []:
            changes = {f"policy.{key}": value for key, value in switches.items()}
            yield f"{PLUS}: {name}", [{"policy": policy(PLUS), **changes}]

    def _instances(self, point: Point) -> Iterator[Variant]:
        if self.config.model.name in (*_FIGURE_13_MODELS, self.study.focus_model.name):
            for fewer in (0, *self.experiment.fewer_instances):
                for policy in self.study.policies:
                    yield (
                        "fewer_instances",
                        fewer,
                        self._run(point, {"policy": policy}, fewer_instances=fewer),
                    )

    def _load(self, point: Point) -> Iterator[Variant]:
        if self.config.model == self.study.focus_model:
            for qps in self.experiment.load_qps:
                factor = qps / TABLE_II["mixed"]["qps"]
                for policy in self.study.policies:
                    yield "load_qps", qps, self._run(point, {"policy": policy}, load_factor=factor)

    def _ablations(self, point: Point) -> Iterator[Variant]:
        for name, switches in self.experiment.ablations.items():
            yield name, None, self._run(point, {f"policy.{key}": value for key, value in switches.items()})

    def _sensitivity(self, point: Point) -> Iterator[Variant]:
        names = self.experiment.sensitivity_baselines.get(point, [])
        baselines = [p for p in self.study.policies if p.name in names and p != self.config.policy]
        for section, keys in self.experiment.sensitivity.items():
            policies = [self.config.policy] + ([] if section == "policy" else baselines)
            for name, values in keys.items():
                key, default = f"{section}.{name}", getattr(getattr(self.config, section), name)
                for value in dict.fromkeys([default, *values] if values else []):
                    for policy in policies:
                        yield key, value, self._run(point, {"policy": policy, key: value})

    def _seeds(self, point: Point) -> Iterator[Variant]:
        for seed in range(self.config.seed, self.config.seed + self.experiment.seeds):
            for policy in self.study.policies:
                yield "seed", seed, self._run(point, {"policy": policy, "seed": seed})

    def _free_restores(self, point: Point) -> Iterator[Variant]:
        for policy in dict.fromkeys([_fcfs(self.study), self.config.policy]):
            yield "free_restores", None, self._run(point, {"policy": policy, **_INSTANT_LINKS})

    def _run(
        self, point: Point, changes: Mapping[str, object], fewer_instances: int = 0, load_factor: float = 1.0
    ) -> Run:
        try:
            config = msgspec.convert(msgspec.to_builtins(self.config.changed(changes)), Config)
        except msgspec.ValidationError as error:
            raise InputError(f"the experiment asks for a bad value: {error}") from error
        points = self.points[config.trace.name] if point == "matched" else None
        return Run(self.store.scenario(config), points, fewer_instances, load_factor)

    def _cells(
        self, experiment: str, variants: list[Variant], family: str = "focus", *, keep_requests: bool = False
    ) -> list[Cell]:
        label = f"{experiment}-{self.config.model.name}-{family}"
        runs = [(f"{label}-{self._side(run.scenario.config)}", run) for _, _, run in variants]
        folders = self.store.sweep(runs, keep_requests=keep_requests)
        return [
            Cell(experiment, "matched" if run.points else "paper", variant, value, folder)
            for (variant, value, run), folder in zip(variants, folders, strict=True)
        ]

    def _side(self, config: Config) -> str:
        """Name a run's job. The studied policy has its own, so that changing it reruns no baseline."""
        return "studied" if config.policy.name == self.config.policy.name else "baselines"

    def _families(self) -> dict[str, list[TraceConfig]]:
        """Group the traces that share jobs. The public ones are apart, so that fetching them reruns nothing else."""
        families: dict[str, list[TraceConfig]] = {}
        for trace in self.study.traces:
            family = "focus" if trace == self.config.trace else "public" if trace.name in PUBLIC else "other"
            families.setdefault(family, []).append(trace)
        return families


def _characterize(store: Store, study: Study) -> str:
    configs = [config.changed({"policy": _fcfs(study)}) for config in study.configs]
    models = [store.scenario(config) for config in configs]
    focus = next(scenario for scenario in models if scenario.config.model == study.focus_model)
    traces = [store.scenario(focus.config.changed({"trace": trace})).trace for trace in study.traces]
    speeds = [float(gb_s) for gb_s in study.experiment.sensitivity.get("memory", {}).get("nvme_gb_s", [])]
    output = output_path(Characterize, "all", (models, focus, traces, speeds))
    return store.add(Characterize(models, focus, traces, speeds, output=output))


def _fcfs(study: Study) -> PolicyConfig:
    return next(policy for policy in study.policies if policy.name == "fcfs")
