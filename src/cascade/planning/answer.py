"""The plan that a search gives, and its files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from cascade.files import write_json, write_text
from cascade.planning.cheapest import Outcome, find_cheapest
from cascade.planning.commands import commands
from cascade.planning.demand import Demand
from cascade.planning.fleet import Fleet
from cascade.planning.idle import idle_misses, simulate_alone
from cascade.planning.notes import shortfall
from cascade.planning.plan import PREFILL_SCRIPT, ROUTE_SCRIPT, SERVE_SCRIPT, provenance, remove_plan
from cascade.planning.recommendation import Recommendation, Run, recommend
from cascade.planning.space import Space
from cascade.results.csvs import write_csv
from cascade.results.metrics import length_bins
from cascade.results.sessions import session_notes
from cascade.results.slo import by_name
from cascade.simulation import setup
from cascade.sweeps.workers import Workers
from profiling.caveats import caveats
from profiling.deployment import write_scheduler_settings
from profiling.systems import load_system

Content = dict[str, Any]  # of plan.json, whose keys docs/planning.md describes


class Question(NamedTuple):
    space: Space
    demand: Demand
    checkpoint: str  # the MODEL of `vllm serve`
    own_keys: list[str]  # the user's for trace, model and SLOs
    overrides_of: Callable[[Fleet], list[str]]  # what `cascade simulate` takes after those
    assumptions: list[str]  # that follow from the keys, such as where the prices came from


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back the log, which would announce each of a search's hundreds of fits."""
    log = logging.getLogger("cascade")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@_quiet()
def answer(
    question: Question, workers: int | None, folder: Path, draw: Callable[[Content, Path], None]
) -> Content:
    """Search, and write the plan's files, with `draw` saving the page. plan.json is last, so it marks a whole plan."""
    space, demand = question.space, question.demand
    with Workers(workers or joblib.cpu_count()) as pool:
        outcome = find_cheapest(space, demand, pool)
        found = recommend(outcome, space, demand, pool) if outcome.fleets else None
    remove_plan(folder)
    content: Content = {
        "best": None,
        "max_speedup": None,
        "max_concurrency": None,
        "min_instances": None,
        "options": [],
        "search": _searched(space, outcome),
        "assumptions": question.assumptions,
        "own_keys": question.own_keys,
    }
    if found:
        content |= _recommended(found, question, folder) | provenance(found.best.fleet.config, demand)
        draw(content, folder)
    else:
        fleet = space.fleet(outcome.designs[0])
        content |= {"notes": [_why_none(fleet, demand, folder)]} | provenance(fleet.config, demand)
    write_json(folder / "plan.json", content)
    return content


def _recommended(found: Recommendation, question: Question, folder: Path) -> Content:
    """Write what starts the fleet, and return its part of plan.json."""
    fleet, demand = found.best.fleet, question.demand
    config, system = fleet.config, load_system(fleet.config)
    write_scheduler_settings(folder, config, system, by_name(demand.slos, demand.trace))
    started = commands(config, system, question.checkpoint, folder)
    scripts = {SERVE_SCRIPT: started.vllm, PREFILL_SCRIPT: started.prefill_vllm, ROUTE_SCRIPT: started.router}
    for name, command in scripts.items():
        if command:
            write_text(folder / name, f'#!/bin/sh\n# Written by `cascade plan`.\nexec {command} "$@"\n')

    def record(run: Run) -> Content:
        return run.record() | {"overrides": question.overrides_of(run.fleet)}

    best = record(found.best) | {
        "vllm_command": started.vllm,
        "prefill_vllm_command": started.prefill_vllm,
        "router_command": started.router,
        "utilization": {name: each._asdict() for name, each in found.utilization.items()},
        "binds": found.binds,
        "advice": found.advice,
        "source": found.best.summary["source"],
        "setup": setup(config, system) | caveats(config),
    }
    return {
        "best": best,
        "max_speedup": found.max_speedup,
        "min_instances": fleet.instances,
        "options": [record(run) for run in (found.best, *found.runners_up)],
        "given": found.given and record(found.given),
        "changes": [{"key": field} | run.record() for field, run in found.changes],
        "margins": [doubt._asdict() | _size(other) for doubt, other in found.margins],
        "front": [run.record() for run in found.front],
        "notes": [
            *started.notes,
            *_small_bin_note(demand),
            *(f"In this fleet, {note}" for note in session_notes(found.best.summary)),
        ],
    }


def _small_bin_note(demand: Demand) -> list[str]:
    """Say so if the rule allows some length bin no miss at all, since the answer then hangs on single requests."""
    sizes, share = np.bincount(length_bins(demand.trace.input_tokens)), demand.targets.attainment
    fewest = int(sizes[sizes > 0].min())
    if demand.sessions or share == 1 or (fewest - 1) / fewest >= share:  # sessions are sent many times
        return []
    return [
        f"The smallest length bin has only {fewest} of the requests, so one miss in it fails the rule. "
        "A longer trace gives a steadier answer, and perhaps a cheaper one."
    ]


def _size(fleet: Fleet | None) -> Content:
    return {
        key: fleet and getattr(fleet, key)
        for key in ("instances", "prefill_instances", "gpus", "cost_per_hour")
    }


def _searched(space: Space, outcome: Outcome) -> Content:
    fields = zip(outcome.designs[0]._fields, zip(*outcome.designs, strict=True), strict=True)
    return {
        "dimensions": list(space.searched),
        "values": {field: sorted(set(values)) for field, values in fields},
        "prices": {gpu.name: gpu.prices._asdict() for gpu in space.gpus},
        "designs": len(outcome.designs),
        **{key: outcome.counts[key] for key in ("priced_out", "bounded", "simulated", "simulations")},
        "left_out": list(outcome.left_out.values()),
    }


def _why_none(fleet: Fleet, demand: Demand, folder: Path) -> str:
    alone = simulate_alone(fleet.config, load_system(fleet.config), demand.trace, demand.slos)
    if demand.targets.met_by(alone.summary):
        return f"No fleet of up to max_instances={demand.max_instances} meets the rule."
    misses = idle_misses(alone)
    write_csv(folder / "idle_misses.csv", misses.assign(option=fleet.label, synthetic=demand.trace.synthetic))
    return (
        f"No fleet meets the rule. On {fleet.label}, even with each request alone, "
        f"{shortfall(alone.summary, demand.targets)}. idle_misses.csv lists the {len(misses):,} that miss."
    )
