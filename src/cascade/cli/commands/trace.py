"""Describe a trace. For example: cascade trace trace.path=my_trace.jsonl

With export=FOLDER it writes the stand-in there instead, as four files in Bailian's format,
or with trace=agentic as one in Weka's.
"""

from pathlib import Path

from cascade.cli.printing import print_table
from cascade.config import outputs
from cascade.config.compose import checked, compose
from cascade.config.schema import Seed, TraceConfig
from cascade.errors import InputError
from cascade.traces.catalogue import BAILIAN_FILES
from cascade.traces.standin import write_standin
from cascade.traces.standin.export import write_weka
from cascade.traces.stats import TABLE_II, describe
from cascade.traces.workloads import AGENTIC, load_workload

CONFIG = "describe"

_SYNTHETIC = '"synthetic"'  # each exported row's type, or its session's model


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    config, seed = checked(values["trace"], TraceConfig, "trace"), checked(values["seed"], Seed, "seed")
    if values["export"] is not None:
        for path in _export(config, seed, Path(values["export"]).expanduser()):
            print(f"Wrote {path} (synthetic)")
        return
    trace = load_workload(config, seed)
    trace.print_notes()
    heading = trace.description or f"{trace.name} (synthetic stand-in)"
    columns = {heading if trace.synthetic else trace.name: describe(trace)}
    if config.path is None and config.name in TABLE_II:
        columns["paper's Table II"] = TABLE_II[config.name]
    print_table(columns)


def _export(config: TraceConfig, seed: int, folder: Path) -> list[Path]:
    if config.name != AGENTIC or config.path is not None:
        outputs.check_outputs(folder, {file.name: _SYNTHETIC for file in BAILIAN_FILES.values()})
        return write_standin(folder, seed)
    if config.fraction < 1:  # it could cut a sub-agent off from the turn that joins it
        raise InputError("export writes whole sessions; in place of trace.fraction, set trace.requests")
    path = folder / "agentic.jsonl"
    outputs.check_outputs(folder, {path.name: _SYNTHETIC})
    write_weka(load_workload(config, seed), path)
    return [path]
