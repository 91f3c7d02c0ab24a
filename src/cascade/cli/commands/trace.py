"""Describe a trace. For example: cascade trace trace.path=my_trace.jsonl

With export=FOLDER it writes the stand-in there instead, as four files in Bailian's format.
"""

from pathlib import Path

from cascade.cli.printing import print_table
from cascade.config.compose import checked, compose
from cascade.config.schema import Seed, TraceConfig
from cascade.traces.standin import write_standin
from cascade.traces.stats import TABLE_II, describe
from cascade.traces.workloads import load_workload

CONFIG = "describe"


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    config, seed = checked(values["trace"], TraceConfig, "trace"), checked(values["seed"], Seed, "seed")
    if values["export"] is not None:
        for path in write_standin(Path(values["export"]).expanduser(), seed):
            print(f"Wrote {path} (synthetic)")
        return
    trace = load_workload(config, seed)
    trace.print_notes()
    heading = trace.description or f"{trace.name} (synthetic stand-in)"
    columns = {heading if trace.synthetic else trace.name: describe(trace)}
    if config.path is None and config.name in TABLE_II:
        columns["paper's Table II"] = TABLE_II[config.name]
    print_table(columns)
