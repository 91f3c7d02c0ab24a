"""The pipeline's stage that compares the simulator with Dynamo replay. A miss fails it."""

import sys
import tempfile
from pathlib import Path

from analysis.validation.oracles.dynamo_fleet import CASES, OVERRIDES, compare
from cascade.config.compose import to_override
from cascade.files import FORMAT_VERSION, write_json
from cascade.resolve import resolve, to_config
from cascade.traces.standin.export import write_mooncake
from cascade.traces.workloads import is_available, load_workload

FRACTIONS = {"coder": 0.2, "mooncake": 0.5}  # of each trace


def write_verdict(out: Path, python: Path) -> None:
    rows = []
    for name in filter(is_available, FRACTIONS):
        source = to_config(resolve("config", [f"trace={name}", f"trace.fraction={FRACTIONS[name]}"]))
        whole = load_workload(source.trace, source.seed)
        with tempfile.TemporaryDirectory() as folder:
            write_mooncake(whole, path := Path(folder, f"{name}.jsonl"))
            config = to_config(resolve("config", [*OVERRIDES, to_override("trace.path", str(path))]))
            trace, labels = (
                load_workload(config.trace, config.seed),
                {"trace": name, "synthetic": whole.synthetic},
            )
            rows += [labels | compare(config, trace, case, python) for case in CASES]
    print(*rows, sep="\n")
    if not all(row["passed"] for row in rows):
        sys.exit("the simulator and Dynamo replay differ in hit ratio or mean TTFT")
    write_json(out, {"format_version": FORMAT_VERSION, "passed": True, "runs": rows})
