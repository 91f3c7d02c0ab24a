"""Simulate one policy. For example: cascade simulate trace=coder model=llama3_70b policy=fcfs

preset=vllm starts from what `vllm serve` does, in place of the paper's cluster.
With --multirun, keys may have several values: see `cascade simulate --multirun --help`.
"""

from cascade.cli.printing import print_summaries
from cascade.config import outputs
from cascade.config.compose import output_folder
from cascade.resolve import resolve, to_config
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from profiling.caveats import with_caveats
from profiling.deployment import write_scheduler_settings
from profiling.systems import load_system

CONFIG = "config"


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    config = to_config(values)
    trace = load_workload(config.trace, config.seed, needs_times=config.load.needs_times)
    trace.print_notes()
    out = output_folder(values, outputs.SIMULATE)
    system = load_system(config)
    result = with_caveats(simulate(config, system, trace), config)
    write_scheduler_settings(out, config, system, result.summary["slo"])
    result.write(out)
    print_summaries([result.summary])
    print(f"Wrote {out}")
