"""The Python interface."""

from analysis import simulation
from analysis.result import Result
from cascade.cli.compose import compose, key_of, output_folder, to_config, to_override
from cascade.cli.printing import print_notes
from cascade.config import flatten
from cascade.traces.workloads import load_workload
from profiling.systems import load_system


def simulate(*overrides: str, **settings: object) -> Result:
    """Run one simulation. It takes the keys of `cascade simulate`, and writes files only if given `out`.

    >>> simulate("trace=mooncake", "cluster.instances=8")
    >>> simulate(trace="mooncake", cluster={"instances": 8})

    Raises `cascade.InputError` for a setting or a file that cannot be used.
    """
    overrides += tuple(to_override(key, value) for key, value in flatten(settings))
    values = compose("config", overrides)
    config = to_config(values)
    trace = load_workload(config.trace, config.seed)
    if config.trace.path:
        print_notes(trace)
    result = simulation.simulate(config, load_system(config), trace)
    if "out" in map(key_of, overrides) and values["out"] is not None:
        result.write(output_folder(values))
    return result
