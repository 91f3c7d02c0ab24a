"""The settings of each simulation: a run's own, with the keys of a grid changed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from analysis.studies.cascade.design import Design
from analysis.workflow.planner import checked_change
from cascade.config.compose import key_of, policies_named, suggestion, to_override
from cascade.config.open_keys import is_closed
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.resolve import default_config, resolve, to_config
from cascade.traces.workloads import PUBLIC, WORKLOADS, is_available

# The key by which a user's own file takes the place of a group's choice.
_OWN_FILES = {"model": "model.config", "trace": "trace.path", "policy": "policy.path"}


class Settings:
    """A run's overrides, and the models, traces and policies that they leave of the study."""

    def __init__(self, overrides: Sequence[str], config: Config, design: Design) -> None:
        self._overrides, self.config = overrides, config
        self._composed: dict[str, Config] = {"{}": config}
        self._changed: dict[str, Config] = {}
        models = [] if config.hardware.profile else self._listed("model", design.models)
        configs = [self.composed({"model": name}) for name in models] or [config]
        self.models = {each.model.name: each for each in configs}
        self.model = config.model.name if config.model.name in self.models else configs[0].model.name
        traces = self._listed("trace", design.traces)
        for name in traces:
            if name not in WORKLOADS + PUBLIC:
                raise InputError(f"experiment.traces has no {name!r}{suggestion(name, WORKLOADS + PUBLIC)}")
        self.traces = list(dict.fromkeys([*filter(is_available, traces), config.trace.name]))
        policies = policies_named(["fcfs", *design.policies, config.policy.name], config.policy)
        self.policies = {policy.name: policy for policy in policies}

    def composed(self, changes: Mapping[str, Any]) -> Config:
        """Return what `cascade simulate` makes of the run's overrides followed by these keys."""
        keys = dict(changes)
        seed = {"seed": keys.pop("seed")} if "seed" in keys else {}
        if (name := json.dumps(keys, sort_keys=True)) not in self._composed:
            self._composed[name] = to_config(resolve("pipeline", self._overrides_with(keys)))
        return checked_change(self._composed[name], seed)

    def changed(self, changes: Mapping[str, Any]) -> Config:
        """Like `composed`, for keys whose values need no resolving. It is a hundred times faster."""
        if (name := json.dumps(changes, sort_keys=True)) not in self._changed:
            keys = dict(changes)
            config = self._chosen(
                keys.pop("model", self.model),
                keys.pop("trace", self.config.trace.name),
                keys.pop("policy", self.config.policy.name),
            )
            self._changed[name] = checked_change(config, keys)
        return self._changed[name]

    def _chosen(self, model: str, trace: str, policy: str) -> Config:
        if model not in self.models or trace not in self.traces or policy not in self.policies:
            return self.composed({"model": model, "trace": trace, "policy": policy})
        config = self.models[model]
        return replace(config, trace=replace(config.trace, name=trace), policy=self.policies[policy])

    def _overrides_with(self, keys: dict[str, Any]) -> list[str]:
        replaced = set(keys) - _OWN_FILES.keys()
        for group, own_file in _OWN_FILES.items():
            if group in keys and keys[group] == getattr(self.config, group).name:
                del keys[group]  # it is the run's own, with any changes that the run makes to it
            elif group in keys:
                replaced |= {group, own_file, f"{group}.name"}
                if group == "policy":  # `policy.KEY` changes only the studied policy
                    replaced |= {key for key in map(key_of, self._overrides) if key.startswith("policy.")}
        if str(keys.get("policy")).endswith(".py"):
            keys["policy.path"] = keys.pop("policy")
        for key in keys:
            if key.partition(".")[0] not in Config.__struct_fields__:
                raise InputError(f"unknown key {key!r}{suggestion(key, Config.__struct_fields__)}")
        # No simulation reads `experiment.KEY`, whose lists would keep each row from the cache of compositions.
        replaced |= {key for key in map(key_of, self._overrides) if key.startswith("experiment.")}
        kept = [override for override in self._overrides if key_of(override) not in replaced]
        return [*kept, *(_sign(key) + to_override(key, value) for key, value in keys.items())]

    def _listed(self, group: str, names: list[str]) -> list[str]:
        """Naming one model or trace narrows the study to it, unless the list is given too."""
        keys = set(map(key_of, self._overrides))
        is_own = _OWN_FILES[group] in keys or f"{group}.name" in keys  # a file or a label stands for one only
        narrowed = is_own or (group in keys and f"experiment.{group}s" not in keys)
        return [] if narrowed else list(dict.fromkeys(names))


def is_for_run(section: str, overrides: Sequence[str], config: Config) -> bool:
    """A study with a setting of its own is for a run with the default settings, or one that names its `section`."""
    return any(key_of(each).startswith(f"{section}.") for each in overrides) or config == default_config()


def _sign(key: str) -> str:
    """A grid may name a key of an open mapping, such as a policy file's parameter, whether or not it is set."""
    return "" if is_closed(key) else "++"
