"""Simulate a grid. For example: cascade simulate --multirun policy=fcfs,cascade 'load.speedup=range(1,2,0.25)'

Each run gets a numbered folder in `out`, and a row of sweep.csv there. If any fails, the exit status is 1.
"""

from collections.abc import Mapping

from analysis.workflow.sweep_records import check_tracking, record_sweep
from cascade.cli.printing import describe_setup, notes_once_each, print_table
from cascade.sweeps.grid_runs import CONFIG as CONFIG
from cascade.sweeps.grid_runs import compose_sweep
from cascade.sweeps.run import Summary, run_sweep
from cascade.sweeps.table import FILE_NAME
from cascade.sweeps.workers import Failure

_SHOWN = ("violation_rate", "goodput_tok_s", "ttft_p50_s", "ttft_p99_s", "tpot_p99_s", "session_mean_s")


def main(overrides: list[str]) -> int:
    sweep = compose_sweep(overrides, {}, writes=True)
    check_tracking(sweep)
    outcomes = run_sweep(sweep)
    summaries = {
        f"{number} {point.label}": outcome
        for number, (point, outcome) in enumerate(zip(sweep.points, outcomes, strict=True))
        if not isinstance(outcome, Failure)
    }
    if summaries:
        _print_conditions(summaries)
        shown = [key for key in _SHOWN if any(key in summary for summary in summaries.values())]
        print_table({key: {name: summary.get(key) for name, summary in summaries.items()} for key in shown})
    record_sweep(sweep, outcomes)
    print(f"Wrote {sweep.out}/{FILE_NAME}, and a folder for each run beside it")
    return int(len(summaries) < len(outcomes))


def _print_conditions(by_run: Mapping[str, Summary]) -> None:
    summaries = list(by_run.values())
    lines = [f"{summary['source']}." for summary in summaries]
    lines += [line for summary in summaries for line in describe_setup(summary)]
    if any(summary["slo"] != summaries[0]["slo"] for summary in summaries):
        lines.append(
            "The runs' SLOs differ. To hold them to the same, give one slo.ttft_s and one slo.tpot_s."
        )
    lines += notes_once_each({f"In run {run}": each for run, each in by_run.items()})
    print(*dict.fromkeys(lines), "", sep="\n")
