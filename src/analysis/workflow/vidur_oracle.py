"""The pipeline's stage that compares the simulator with Vidur. A miss fails it."""

import sys
from pathlib import Path

from analysis.validation.oracles.vidur_fcfs import MAX_TIME_ERROR_S, OVERRIDES, check
from cascade.files import write_json
from cascade.resolve import resolve, to_config
from cascade.traces.workloads import load_workload
from profiling.systems import load_system


def write_verdict(out: Path, python: Path) -> None:
    config = to_config(resolve("config", OVERRIDES))
    verdict = check(config, load_system(config), load_workload(config.trace, config.seed), python)
    print(*verdict["runs"], sep="\n")
    if not verdict["passed"]:
        sys.exit(f"the simulator and Vidur differ by more than {MAX_TIME_ERROR_S:g} s")
    write_json(out, verdict)
