"""The Python interface."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from cascade import simulation
from cascade.config import outputs
from cascade.config.compose import key_of, output_folder, to_override
from cascade.config.folders import config_dirs, split_config_dirs
from cascade.config.open_keys import open_mappings
from cascade.config.schema import flatten
from cascade.config.spelling import encode_name
from cascade.errors import TOO_DEEP, InputError
from cascade.resolve import resolve, to_config
from cascade.results.result import Result, with_trace
from cascade.results.sessions import load_notes
from cascade.traces.workloads import load_frame, load_workload
from profiling.caveats import with_caveats
from profiling.systems import load_system

if TYPE_CHECKING:
    import pandas as pd


def simulate(*overrides: str, **settings: object) -> Result:
    """Run one simulation. It takes the keys of `cascade simulate`, and writes files only if given `out`.

    >>> simulate("trace=mooncake", "cluster.instances=8")
    >>> simulate(trace="mooncake", cluster={"instances": 8})
    >>> simulate(trace=my_dataframe, load={"concurrency": 64})

    `config_dir=FOLDER` adds a folder of your own config files, beside ./conf.
    Raises `cascade.InputError` for a setting or a file that cannot be used.
    """
    with _arguments(overrides, settings) as (given, keywords, frame):
        given += [to_override(key, value) for key, value in keywords.items()]
        values = resolve("config", given)
        config = to_config(values)
    read = load_workload if frame is None else partial(load_frame, frame)
    trace = read(config.trace, config.seed, needs_times=config.load.needs_times)
    if config.trace.path or frame is not None:
        trace.print_notes()
    if frame is not None:
        config = config.changed({"trace.name": trace.name})
    out = output_folder(values, outputs.RESULT) if _names_out(given) else None
    result = with_caveats(simulation.simulate(config, load_system(config), trace), config)
    for note in load_notes(result.summary):
        print(note, file=sys.stderr)
    if frame is not None:
        result = with_trace(result, trace)
    if out:
        result.write(out)
    return result


def sweep(*overrides: str, **settings: object) -> "pd.DataFrame":
    """Run a grid of simulations on all cores, and return a row for each, with its swept keys and its summary.

    It takes the keys of `cascade simulate --multirun`, and a keyword's list, range or array is swept too.

    >>> sweep("policy=fcfs,cascade", "seed=range(5)")
    >>> sweep(policy=["fcfs", "cascade"], load={"speedup": numpy.linspace(1, 2, 5)}, out="results/mine")

    A run that fails has its reason in the column `error`. Raises `cascade.InputError` if no run can be set up.
    """
    # One simulation needs none of these, which are slow to import.
    from analysis.workflow.sweep_records import check_tracking, record_sweep
    from cascade.sweeps.grid_runs import compose_sweep
    from cascade.sweeps.run import run_sweep

    with _arguments(overrides, settings) as (given, keywords, frame):
        lists = {key: v for key, v in keywords.items() if isinstance(v, Iterable) and not isinstance(v, str)}
        given += [to_override(key, value) for key, value in keywords.items() if key not in lists]
        grid = compose_sweep(given, lists, writes=_names_out(given))
    check_tracking(grid)
    return record_sweep(grid, run_sweep(grid, frame))


@contextmanager
def _arguments(
    overrides: Sequence[str], settings: dict[str, Any]
) -> Iterator[tuple[list[str], dict[str, object], Any]]:
    """Yield the overrides, the keywords by dotted key, and any DataFrame, with the config folders in force."""
    for override in overrides:
        if not isinstance(override, str):
            hint = "; give it as keywords, with ** before it" if isinstance(override, Mapping) else ""
            raise InputError(
                f"a positional argument is a KEY=VALUE string, not a {type(override).__name__}{hint}"
            )
    folders, given = split_config_dirs(overrides)
    if (folder := settings.pop("config_dir", None)) is not None:
        folders.append(str(folder))
    frame = settings.pop("trace") if hasattr(settings.get("trace"), "columns") else None
    try:
        keywords = {_override_key(key): value for key, value in flatten(settings)}
    except RecursionError as error:
        raise InputError(f"a keyword cannot be read: {TOO_DEEP}") from error
    with config_dirs(folders):
        named = [*given, *(to_override(key, v) for key, v in keywords.items() if isinstance(v, str))]
        if frame is not None and "trace" in map(key_of, named):
            raise InputError("the trace is a DataFrame, so no other can be named")
        yield given, keywords, frame


def _override_key(key: str) -> str:
    """A keyword cannot start with the + that adds a name to an open mapping, and a name may hold an =."""
    for mapping in open_mappings():
        if key.startswith(f"{mapping}."):
            return f"++{mapping}.{encode_name(key.removeprefix(f'{mapping}.'))}"
    return key


def _names_out(overrides: Sequence[str]) -> bool:
    """The command line has a default folder, but Python writes only where it is told to."""
    folders = [override.partition("=")[2] for override in overrides if key_of(override) == "out"]
    return bool(folders) and folders[-1] != "null"
