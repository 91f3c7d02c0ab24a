"""Fit the simulator to your own server. For example: cascade calibrate results=bench/ model=llama3_70b hardware=h100

results is a file or a folder of results: of vllm bench serve, AIPerf, GuideLLM or cascade replay, or CSV files
of points. Describe the server with the keys of `cascade simulate`; preset=vllm is the default here. The results
give the requests and the load. trace.length_range, trace.shared_prefix_tokens and trace.prefix_groups
say what a result does not, and trace.decimal_mark how a CSV file writes numbers.
"""

import shlex
from pathlib import Path

import pandas as pd

from analysis.report.calibration import METRICS, absolute_errors, draw_calibration, point_table
from analysis.report.markup import cell_text
from cascade.cli.printing import describe_setup, print_table
from cascade.config import outputs
from cascade.config.compose import checked, key_of, output_folder
from cascade.errors import InputError
from cascade.files import write_json
from cascade.resolve import resolve, to_config
from cascade.simulation import setup
from profiling.benchmarks.checks import checked_points
from profiling.benchmarks.files import read_results
from profiling.benchmarks.run import Workload
from profiling.calibration.deployment import calibrate_deployment
from profiling.systems import load_system

CONFIG = "calibrate"

_READING_KEYS = (
    "trace.length_range",
    "trace.shared_prefix_tokens",
    "trace.prefix_groups",
    "trace.decimal_mark",
)


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    _check_keys(overrides)
    if values["results"] is None:
        raise InputError("name a benchmark's result, or a folder of them: cascade calibrate results=PATH")
    config = to_config(values)
    trace = config.trace
    if trace.prefix_groups > 1 and not trace.shared_prefix_tokens:
        raise InputError("trace.prefix_groups needs trace.shared_prefix_tokens")
    workload = Workload(trace.length_range, trace.shared_prefix_tokens, trace.prefix_groups, config.seed)
    path = Path(checked(values["results"], str, "results")).expanduser()
    points, notes = checked_points(read_results(path, workload, trace.decimal_mark), config)
    out = output_folder(values, outputs.CALIBRATE)
    print(
        f"{config.model.name} on {config.hardware.name}, with {len(points)} point{'s' * (len(points) > 1)} from {path}"
    )
    print(
        *describe_setup(setup(config, load_system(config))),
        *(f"{note}." for note in notes),
        sep="\n",
        flush=True,
    )

    fit = calibrate_deployment(config, points)
    write_json(out / "calibration.json", fit.calibration)
    table = point_table(points, fit.before_s, fit.after_s)
    draw_calibration(table, config).save(out / "calibration_errors")
    _print_errors(table)
    print_table({"fitted": fit.fitted})
    print(*fit.notes, "", sep="\n")
    print(
        f"Wrote {out / 'calibration.json'}, with the figure in {out / 'calibration_errors.png'}. Use it as in:\n"
    )
    print(f"  {_simulate_command(overrides, out / 'calibration.json')}")


def _check_keys(overrides: list[str]) -> None:
    for key in map(key_of, overrides):
        if key.partition(".")[0] in ("trace", "load") and key not in _READING_KEYS:
            raise InputError(
                f"{key} does not apply, since the results give the requests and the load; "
                f"of the trace's keys, this command reads {', '.join(_READING_KEYS)}"
            )


def _print_errors(table: pd.DataFrame) -> None:
    print(
        "\nErrors of the simulated means. Each point's error after is from a fit that left that point out.\n"
    )
    columns = [["point", *table.point], ["load", *table.load]]
    for metric in METRICS:
        measured_ms = 1000 * table[f"{metric}_measured_s"]
        columns.append([f"{metric.upper()} ms", *(cell_text(ms) or "-" for ms in measured_ms)])
        for when in ("before", "after"):
            columns.append([when, *(_percent(error, "+") for error in table[f"{metric}_{when}_error"])])
    widths = [max(map(len, column)) for column in columns]
    for name, *cells in zip(*columns, strict=True):
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print()
    for metric in METRICS:
        if len(errors := absolute_errors(table, metric)):
            before, after = (
                f"{_percent(errors[when].median())} (worst {_percent(errors[when].max())})" for when in errors
            )
            print(
                f"Median {metric.upper()} error: {before} before, {after if errors.after.count() else 'unknown'} after"
            )
    print()


def _percent(share: float, sign: str = "") -> str:
    return "-" if pd.isna(share) else f"{share:{sign}.1%}"


def _simulate_command(overrides: list[str], calibration: Path) -> str:
    own = ("results", "out", "hardware.calibration", *_READING_KEYS)
    deployment = [each for each in overrides if key_of(each) not in own]
    preset = [] if "preset" in map(key_of, overrides) else ["preset=vllm"]
    return shlex.join(["cascade", "simulate", *preset, *deployment, f"hardware.calibration={calibration}"])
