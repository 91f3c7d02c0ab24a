"""From an experiment's grid to the jobs that run it, and the rows that they will give."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from analysis.pipeline.experiment import Experiment
from analysis.pipeline.jobs.collect import Cell
from analysis.pipeline.jobs.sweeps import CAPACITY_RULES, FindCapacity, Run
from analysis.pipeline.store import Store, output_path
from analysis.workflow.grid import DEFAULT, Placement, Setting, settings_of
from cascade.config.compose import checked
from cascade.config.schema import Config, flatten
from cascade.errors import InputError
from cascade.planning.search import CapacityRule, check_open_loop
from cascade.traces.catalogue import WEKA
from cascade.traces.stats import TABLE_II
from cascade.traces.workloads import AGENTIC, PUBLIC

ConfigOf = Callable[[Mapping[str, Any]], Config]  # the run's settings, with some keys changed

_LABELS = ("point", "model", "trace", "policy", "seed")  # every row has these
_SMALL_FRACTION = 0.1  # of a trace: starting a job then costs more than a dozen simulations
_PLACING = Placement.__struct_fields__
# Each value of these has a matched point of its own. Sweeping any other key moves away from the point.
_OWN_POINT = ("model", "trace", "seed", "hardware", "preset")


class _Planned(NamedTuple):
    setting: Setting
    changes: dict[str, Any]
    placement: Placement
    config: Config
    value: Any  # of the key that `vary` changes


class Planner:
    """Plans experiments into a store. Those of one planner share their simulations, and their FCFS baselines."""

    def __init__(
        self,
        store: Store,
        config_of: ConfigOf,
        rule: CapacityRule,
        matched_violation_rate: float,
        full_fraction: float | None = None,
        folders: dict[tuple[str, bool], str] | None = None,
    ) -> None:
        """A run on less of its trace than `full_fraction` is marked as shrunk. `folders` is `Store.sweep`'s."""
        self.store, self.config_of, self.rule = store, config_of, rule
        self.violation_rate, self.full_fraction = matched_violation_rate, full_fraction or 0.0
        self.folders = {} if folders is None else folders
        self._studied = config_of({})
        self._baselines: dict[tuple[object, ...], str] = {}

    def plan(self, name: str, experiment: Experiment) -> list[Cell]:
        planned = [self._planned(setting) for setting in settings_of(experiment, self._studied.seed)]
        runs = self._runs(planned)
        cells = (self._capacities if experiment.find == "capacity" else self._sweeps)(name, planned, runs)
        cells = list({cell.identity(): cell for cell in cells}.values())
        keys = dict.fromkeys(key for each in planned for key in each.setting.keys if key not in _LABELS)
        swept = [key for key in keys if len({cell.labels.get(key) for cell in cells}) > 1]
        for cell in cells:
            cell.labels["swept"] = " ".join(key for key in swept if key in cell.labels)
        return cells

    def runs(self, changes: Sequence[dict[str, Any]]) -> list[Run]:
        """Return the run for each set of a grid's keys, for a job that is no grid."""
        return self._runs([self._planned(Setting(keys, frozenset(), "", {}, False)) for keys in changes])

    def _planned(self, setting: Setting) -> _Planned:
        keys = setting.keys | {key: value for key, value in setting.changes.items() if value is not DEFAULT}
        placement = checked({key: keys.pop(key) for key in _PLACING if key in keys}, Placement)
        config, value = self.config_of(keys), None
        if placement.point == "matched" and "cluster.instances" in keys.keys() - setting.fixed:
            raise InputError(
                "the matched point chooses cluster.instances; sweep fewer_instances in its place"
            )
        if placement.load_qps and config.load.ignores_times:
            raise InputError("load_qps scales a rate, and under load.concurrency the replies set that")
        if setting.variant in setting.changes:
            value = setting.changes[setting.variant]
            value = _value_in(setting.variant, config, placement) if value is DEFAULT else value
        return _Planned(setting, keys, placement, config, value)

    def _runs(self, planned: list[_Planned]) -> list[Run]:
        matched = [each for each in planned if each.placement.point == "matched"]
        points = iter(self._points(matched))
        return [
            Run(
                self.store.scenario(each.config),
                next(points) if each.placement.point == "matched" else None,
                each.placement.fewer_instances,
                each.placement.load_qps / TABLE_II["mixed"]["qps"] if each.placement.load_qps else 1.0,
            )
            for each in planned
        ]

    def _points(self, planned: list[_Planned]) -> list[str]:
        wanted = []
        for each in planned:
            keys = {key: value for key, value in each.changes.items() if _decides_point(key, each.setting)}
            config = self.config_of(keys | {"policy": "fcfs"})
            check_has_rate(each.config)
            check_has_rate(config)
            wanted.append((f"{config.model.name}-{self._family(config)}", config))
        return self.store.matched_points(wanted, self.violation_rate, self._studied.seed)

    def _sweeps(self, name: str, planned: list[_Planned], runs: list[Run]) -> list[Cell]:
        labels = [f"{name}-{self._batch(each)}" for each in planned]
        keeps = [each.setting.keep_requests for each in planned]
        folders = self.store.sweep(list(zip(labels, runs, keeps, strict=True)), self.folders)
        return self._cells(name, planned, runs, folders)

    def _capacities(self, name: str, planned: list[_Planned], runs: list[Run]) -> list[Cell]:
        batches: dict[str, list[Run]] = defaultdict(list)
        places = []
        for each, run in zip(planned, runs, strict=True):
            check_has_rate(each.config)
            if each.setting.keep_requests:
                raise InputError("a search for capacity keeps no requests; leave out keep_requests")
            label = f"{each.config.model.name}-{each.config.trace.name}-{each.config.seed}-{self._side(each)}"
            places.append((label, len(batches[label])))
            batches[label].append(run)
        files = {}
        for label, batch in batches.items():
            key = (batch, self.rule.attainment, self.rule.ttft_p99_s, self.rule.tolerance)
            files[label] = self.store.add(
                FindCapacity(batch, self.rule, output=output_path(FindCapacity, label, key))
            )
        return [
            cell
            for i, rule in enumerate(CAPACITY_RULES)
            for cell in self._cells(
                name,
                planned,
                runs,
                [f"{files[label]}#{at * len(CAPACITY_RULES) + i}" for label, at in places],
                rule=rule,
            )
        ]

    def _cells(
        self, name: str, planned: list[_Planned], runs: list[Run], places: list[str], **more: str
    ) -> list[Cell]:
        fcfs = self.config_of({"policy": "fcfs"}).policy
        groups = [(_apart_from_policy(run), *more.values()) for run in runs]
        for each, group, place in zip(planned, groups, places, strict=True):
            if each.config.policy == fcfs:
                self._baselines.setdefault(group, place)
        return [
            self._cell(name, each, place, self._baselines.get(group), more)
            for each, group, place in zip(planned, groups, places, strict=True)
        ]

    def _cell(
        self, name: str, each: _Planned, place: str, baseline: str | None, more: dict[str, str]
    ) -> Cell:
        config, value = each.config, each.value
        labels = {key: _plain(given) for key, given in each.setting.keys.items() if key != "point"}
        labels |= {"model": config.model.name, "trace": config.trace.name, "policy": config.policy.name}
        labels |= {"seed": config.seed, "shrunk": config.trace.fraction < self.full_fraction}
        labels["setting"] = _text(value) if each.setting.variant in each.setting.changes else ""
        number = float(value) if type(value) in (int, float) else None
        return Cell(name, each.placement.point, each.setting.variant, number, place, labels | more, baseline)

    def _batch(self, each: _Planned) -> str:
        """Name a run's job, so that a figure or an edit reruns little that it does not touch."""
        shared = f"{self._family(each.config)}-{self._side(each)}"
        if each.config.trace.fraction <= _SMALL_FRACTION:
            return shared
        return f"{each.config.model.name}-{shared}-{each.placement.point}"

    def _side(self, each: _Planned) -> str:
        policy = each.config.policy
        return (
            "studied"
            if policy.name == self._studied.policy.name
            else policy.name
            if policy.path
            else "baselines"
        )

    def _family(self, config: Config) -> str:
        name = config.trace.name
        return "focus" if name == self._studied.trace.name else "public" if name in PUBLIC else "other"


def check_has_rate(config: Config) -> None:
    """Raise InputError unless there is a rate for an operating point or a capacity to scale."""
    check_open_loop(config)
    if config.trace.name in (AGENTIC, WEKA) and not config.trace.path and not config.load.rate_rps:
        raise InputError(
            f"this searches over the rate of arrivals, and the sessions of trace={config.trace.name} all "
            "start at once: set load.rate_rps"
        )


def checked_change(config: Config, changes: Mapping[str, object]) -> Config:
    """Return `config.changed(changes)`, or raise an InputError that names a bad key or value."""
    try:
        return checked(msgspec.to_builtins(config.changed(changes)), Config)
    except (AttributeError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"cannot set {', '.join(changes)}: {error}") from error


def _decides_point(key: str, setting: Setting) -> bool:
    if key.partition(".")[0] == "policy" or key == "load.speedup":
        return False
    is_fixed = key in setting.fixed and key not in setting.changes
    return is_fixed or key in _OWN_POINT or key.startswith(("model.", "trace."))


def _value_in(key: str, config: Config, placement: Placement) -> Any:
    if key == "load_qps":
        return TABLE_II["mixed"]["qps"]
    values = dict(flatten(msgspec.to_builtins(config))) | msgspec.structs.asdict(placement)
    return values.get(key, values.get(f"{key}.name"))


def _apart_from_policy(run: Run) -> bytes:
    config = run.scenario.config.changed({"policy": None})
    return msgspec.json.encode((config, run.points, run.fewer_instances, run.load_factor))


def _plain(value: object) -> object:
    return value if isinstance(value, str | int | float) else json.dumps(value)


def _text(value: object) -> str:
    return (
        value if isinstance(value, str) else f"{value:.9g}" if isinstance(value, float) else json.dumps(value)
    )
