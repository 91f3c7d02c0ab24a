"""Run a sweep: first what its runs share, then the runs."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from tqdm import tqdm

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.results.result import with_trace
from cascade.simulation import simulate
from cascade.sweeps.grid_runs import Sweep
from cascade.sweeps.workers import Failure, Workers
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_frame, load_workload
from profiling.caveats import with_caveats
from profiling.deployment import write_scheduler_settings
from profiling.step_times import step_time_key
from profiling.systems import estimator_key, load_system

Summary = dict[str, Any]


class _Run(NamedTuple):
    config: Config
    trace: Trace | None  # that of a DataFrame, which no cache holds
    folder: Path | None
    with_requests: bool


def run_folder(sweep: Sweep, number: int) -> Path | None:
    return sweep.out and sweep.out / str(number)


def run_sweep(sweep: Sweep, frame: Any = None) -> list[Summary | Failure]:
    """Return each run's summary, or why it failed. `frame` is a DataFrame that takes the place of the trace."""
    outcomes: dict[int, Summary | Failure] = {}
    configs: dict[int, Config] = {}
    for number, config in enumerate(sweep.configs):
        if folder := run_folder(sweep, number):
            (folder / "summary.json").unlink(
                missing_ok=True
            )  # or an earlier sweep's would pass for this one's
        if isinstance(config, Failure):
            outcomes[number] = config
        else:
            configs[number] = config
    frames = {} if frame is None else _read_frame(frame, configs.values())
    runs = [
        _Run(config, frames.get(_trace_key(config)), run_folder(sweep, number), sweep.settings.requests)
        for number, config in configs.items()
    ]
    with Workers(min(sweep.settings.workers or joblib.cpu_count(), len(runs))) as workers:
        _fill_the_cache(workers, list(configs.values()), with_traces=frame is None)
        done = tqdm(
            workers.map(_simulate, runs), "simulating", len(runs), unit=" runs", delay=1, disable=None
        )
        outcomes.update(zip(configs, done, strict=True))
    return [outcomes[number] for number in sorted(outcomes)]


def _fill_the_cache(workers: Workers, configs: list[Config], *, with_traces: bool) -> None:
    """Make each fit and trace once, where runs that start together would each make their own.

    What fails here fails again in its runs, which then say why.
    """
    first = _one_for_each(step_time_key, configs)
    traces = _one_for_each(_trace_key, configs if with_traces else [])
    tasks = [
        *(partial(_fit, config) for config in first),
        *(partial(_trace_notes, config) for config in traces),
    ]
    # An estimator is fitted on a step time, so the others wait for those.
    later = [partial(_fit, config) for config in _one_for_each(estimator_key, configs) if config not in first]
    notes: dict[str, None] = {}
    with tqdm(
        desc="fitting and reading", total=len(tasks + later), unit="", delay=1, disable=None
    ) as progress:
        for stage in (tasks, later):
            for outcome in workers.map(call, stage):
                notes |= {} if isinstance(outcome, Failure) else dict.fromkeys(outcome)
                progress.update()
    for note in notes:
        print(note, file=sys.stderr)


def _one_for_each(key: Callable[[Config], Hashable], configs: Iterable[Config]) -> list[Config]:
    chosen: dict[Hashable, Config] = {}
    for config in configs:
        with suppress(InputError):  # a key may read a file, such as a profile
            chosen.setdefault(key(config), config)
    return list(chosen.values())


def _trace_key(config: Config) -> Hashable:
    return config.trace, config.seed, config.load.needs_times


def _fit(config: Config) -> tuple[str, ...]:
    load_system(config)
    return ()


def _trace_notes(config: Config) -> tuple[str, ...]:
    return _load_trace(config).notes


def _load_trace(config: Config) -> Trace:
    return load_workload(config.trace, config.seed, needs_times=config.load.needs_times)


def _read_frame(frame: Any, configs: Iterable[Config]) -> Mapping[Hashable, Trace]:
    traces = {
        _trace_key(config): load_frame(frame, config.trace, config.seed, needs_times=config.load.needs_times)
        for config in _one_for_each(_trace_key, configs)
    }
    next(iter(traces.values())).print_notes()
    return traces


def _simulate(run: _Run) -> Summary:
    config = run.config.changed({"trace.name": run.trace.name} if run.trace else {})
    trace, system = run.trace or _load_trace(config), load_system(config)
    result = with_caveats(simulate(config, system, trace), config)
    if run.folder:
        write_scheduler_settings(run.folder, config, system, result.summary["slo"])
        if not run.with_requests:
            (run.folder / "requests.parquet").unlink(missing_ok=True)
        (with_trace(result, trace) if run.trace else result).write(run.folder, requests=run.with_requests)
    return result.summary
