"""From the pipeline's `league` keys to the jobs that fill the league table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from analysis.pipeline.store import Store, output_path
from analysis.studies.league.design import OURS, REFERENCE, Design
from analysis.studies.league.job import RankPolicies, Setting
from analysis.studies.league.tuning import Option
from analysis.workflow.settings import is_for_run
from cascade.config.compose import checked, policies_named, policy_named
from cascade.config.schema import Config, PolicyConfig
from cascade.errors import InputError
from cascade.planning.search import CapacityRule
from cascade.resolve import resolve, to_config
from cascade.traces.workloads import is_available


class LeagueJobs(NamedTuple):
    """The outputs that hold the table's rows, and those of the wider search."""

    rows: list[str]
    extended: list[str]


def plan_league(
    values: Mapping[str, Any], overrides: Sequence[str], store: Store, rule: CapacityRule
) -> LeagueJobs | None:
    """The suite has settings of its own, so a run with other settings has it only if it names one of its keys."""
    own, config = dict(values["league"]), to_config(values)
    enabled = checked(own.pop("enabled"), bool, "league.enabled")
    if not enabled or not is_for_run("league", overrides, config):
        return None
    wider = checked(own.pop("extended"), dict[str, Any], "league.extended")
    designs = checked(own, Design, "league"), checked(own | wider, Design, "league.extended")
    return LeagueJobs(*(_plan(design, config.policy, store, rule) for design in designs))


def _plan(design: Design, studied: PolicyConfig, store: Store, rule: CapacityRule) -> list[str]:
    """A policy file has one job for all settings: it is compiled once, and an edit searches nothing else again."""
    reference = policy_named(REFERENCE)
    built_in = policies_named([REFERENCE, *(name for name in design.policies if name != OURS)], reference)
    names = [*design.files, *([studied.name] if studied.path else [])]
    files = [
        each for each in policies_named(names, studied if studied.path else reference) if each not in built_in
    ]
    ablated = [_ablated(name, switches) for name, switches in design.ablations.items()]
    settings = list(_settings(design, store))
    if not settings:
        raise InputError("the league has no setting whose trace is at hand")

    def job(label: str, on: list[Setting], tuned: list[PolicyConfig], untuned: list[PolicyConfig]) -> str:
        parts = on, tuned, untuned, design.full_grid, rule
        return store.add(RankPolicies(*parts, output=output_path(RankPolicies, label, parts)))

    return [
        *(job(each.name, [each], built_in, [policy_named(OURS)]) for each in settings),
        *(job(file.name, settings, [file], []) for file in files),
        *(job(each.name, [each], [], ablated) for each in settings if ablated),
    ]


def _ablated(name: str, switches: dict[str, Any]) -> PolicyConfig:
    values = msgspec.to_builtins(policy_named(OURS)) | switches | {"name": f"{OURS}: {name}"}
    return checked(values, PolicyConfig, f"league.ablations.{name}")


def _settings(design: Design, store: Store) -> Iterator[Setting]:
    """Those on a public trace are left out when its files are absent."""
    for name in design.tuning.keys() & design.held_out.keys():
        raise InputError(f"league.tuning and league.held_out both have a setting {name!r}")
    for half, settings in (("tuning", design.tuning), ("held_out", design.held_out)):
        for name, keys in settings.items():
            try:
                config = to_config(resolve("config", keys)) if keys else None
            except InputError as error:
                raise InputError(f"league.{half}, {name}: {error}") from error
            if config and (config.trace.path or is_available(config.trace.name)):
                yield Setting(name, half, store.scenario(config), _options(design, config))


def _options(design: Design, config: Config) -> list[Option]:
    """One instance leaves a router nothing to choose."""
    routers = design.routers if config.cluster.instances > 1 else [config.cluster.router]
    return [Option(tokens, router) for tokens in design.token_budgets for router in routers]
