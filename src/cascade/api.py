"""The Python interface."""

from cascade import simulation
from cascade.config.compose import key_of, output_folder, to_override
from cascade.config.schema import flatten
from cascade.resolve import resolve, to_config
from cascade.results.result import Result
from cascade.traces.workloads import load_workload
from profiling.systems import load_system


def simulate(*overrides: str, **settings: object) -> Result:
    """Run one simulation. It takes the keys of `cascade simulate`, and writes files only if given `out`.

    >>> simulate("trace=mooncake", "cluster.instances=8")
    >>> simulate(trace="mooncake", cluster={"instances": 8})

    Raises `cascade.InputError` for a setting or a file that cannot be used.
    """
    overrides += tuple(to_override(key, value) for key, value in flatten(settings))
    values = resolve("config", overrides)
    config = to_config(values)
    trace = load_workload(config.trace, config.seed)
    if config.trace.path:
        trace.print_notes()
    result = simulation.simulate(config, load_system(config), trace)
    if "out" in map(key_of, overrides) and values["out"] is not None:
        result.write(output_folder(values))
    return result
