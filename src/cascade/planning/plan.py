"""A whole plan, and its files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import pandas as pd
from tqdm import tqdm

from cascade.config import outputs
from cascade.config.schema import Config
from cascade.files import FORMAT_VERSION, write_json
from cascade.planning.demand import Demand
from cascade.planning.sizing import Option, Sizing, on_equal_gpus, size
from cascade.results.csvs import write_csv
from cascade.results.slo import by_name
from cascade.results.versions import versions
from cascade.serving.settings import FILE_NAME

PAGE = "plan.html"
SERVE_SCRIPT, PREFILL_SCRIPT, ROUTE_SCRIPT = "vllm_serve.sh", "vllm_serve_prefill.sh", "cascade_route.sh"


def remove_plan(folder: Path) -> None:
    """Remove the files of an earlier plan that the next may not write, since they would pass for its own."""
    # A server may be started from the plug-in's settings, which may also be a simulation's, so they stay.
    for name in outputs.PLAN:
        if not name.endswith(FILE_NAME):
            (folder / name).unlink(missing_ok=True)


def provenance(config: Config, demand: Demand) -> dict[str, object]:
    """Return the keys that every plan.json has: the question that it answers, and what the answer rests on."""
    trace = demand.trace
    return {
        "format_version": FORMAT_VERSION,
        "instances": config.cluster.instances,
        "speedup": config.load.speedup,
        "concurrency": config.load.concurrency,
        "trace": trace.name,
        "synthetic": trace.synthetic,
        "capacity": demand.targets,
        "slo": by_name(demand.slos, trace),
        "config": config,
        "checksums": trace.checksums,
        "versions": versions(),
    }


class Plan(NamedTuple):
    config: Config  # of the first option
    demand: Demand
    sizings: list[Sizing]
    idle_misses: list[pd.DataFrame]  # by option

    def table(self) -> pd.DataFrame:
        """Return a row for each option, under a name that tells it from the others."""
        rows = pd.DataFrame(map(msgspec.structs.asdict, self.sizings)).drop(columns=["notes", "probes"])
        return rows.set_axis([f"{s.policy}, {s.tensor_parallel} × {s.hardware}" for s in self.sizings])

    def slos(self) -> dict[str, dict[str, float]]:
        return by_name(self.demand.slos, self.demand.trace)

    def write(self, folder: Path, draw: Callable[[Path], None], setups: Mapping[str, object]) -> None:
        """Write the plan's files, with `draw` saving the figure. plan.json is last, so it marks a whole plan.

        `setups` holds the precisions, pools and caveats of each kind of instance.
        """
        remove_plan(folder)
        table, trace = self.table(), self.demand.trace
        misses = {name: rows for name, rows in zip(table.index, self.idle_misses, strict=True) if len(rows)}
        if misses:
            rows = pd.concat(misses, names=["option"]).reset_index("option")
            write_csv(folder / "idle_misses.csv", rows.assign(synthetic=trace.synthetic))
        draw(folder / "plan")
        content = {
            "max_speedup": self.sizings[0].max_speedup,
            "max_concurrency": self.sizings[0].max_concurrency,
            "min_instances": self.sizings[0].min_instances,
            "options": self.sizings,
            "setups": setups,
            **provenance(self.config, self.demand),
        }
        write_json(folder / "plan.json", content)


def make_plan(options: Sequence[Option], demand: Demand) -> Plan:
    options = on_equal_gpus(options)
    with tqdm(desc="planning", unit=" simulations", delay=1, disable=None) as progress:
        sizings, misses = zip(*(size(option, demand, progress.update) for option in options), strict=True)
    return Plan(options[0].config, demand, list(sizings), list(misses))
