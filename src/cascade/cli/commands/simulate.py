"""Simulate one policy. For example: cascade simulate trace=coder model=llama3_70b policy=fcfs"""

from analysis.simulation import simulate
from cascade.cli.compose import compose, output_folder, to_config
from cascade.cli.printing import print_notes, print_summaries
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

CONFIG = "config"


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    config = to_config(values)
    trace = load_workload(config.trace, config.seed)
    print_notes(trace)
    out = output_folder(values)
    result = simulate(config, load_system(config), trace)
    result.write(out)
    print_summaries([result.summary])
    print(f"Wrote {out}")
