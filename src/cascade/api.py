"""The Python interface."""

from functools import partial
from typing import Any

from cascade import simulation
from cascade.config.compose import key_of, output_folder, to_override
from cascade.config.schema import flatten
from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from cascade.results.result import Result, with_trace
from cascade.traces.workloads import load_frame, load_workload
from profiling.caveats import with_caveats
from profiling.systems import load_system


def simulate(*overrides: str, **settings: object) -> Result:
    """Run one simulation. It takes the keys of `cascade simulate`, and writes files only if given `out`.

    >>> simulate("trace=mooncake", "cluster.instances=8")
    >>> simulate(trace="mooncake", cluster={"instances": 8})
    >>> simulate(trace=my_dataframe, load={"concurrency": 64})

    Raises `cascade.InputError` for a setting or a file that cannot be used.
    """
    frame: Any = settings.pop("trace") if hasattr(settings.get("trace"), "columns") else None
    overrides += tuple(to_override(key, value) for key, value in flatten(settings))
    keys = set(map(key_of, overrides))
    if frame is not None and "trace" in keys:
        raise InputError("the trace is a DataFrame, so no other can be named")
    values = resolve("config", overrides)
    config = to_config(values)
    read = load_workload if frame is None else partial(load_frame, frame)
    trace = read(config.trace, config.seed, needs_times=config.load.needs_times)
    if config.trace.path or frame is not None:
        trace.print_notes()
    if frame is not None:
        config = config.changed({"trace.name": trace.name})
    result = with_caveats(simulation.simulate(config, load_system(config), trace), config)
    if frame is not None:
        result = with_trace(result, trace)
    if "out" in keys and values["out"] is not None:
        result.write(output_folder(values))
    return result
