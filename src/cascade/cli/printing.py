"""What the commands show in the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from cascade.results.result import CAVEATS
from cascade.results.sessions import load_notes

_SHOWN = (
    *("requests", "rejected", "violation_rate", "goodput_tok_s", "cached_share", "jain_length", "jain_class"),
    *("worst_bin_attainment", "ttft_p50_s", "ttft_p99_s", "tpot_p99_s", "tier2_share", "tier2_ttft_p99_s"),
    *("preemptions", "throughput_tok_s", "ttft_mean_s", "tpot_mean_s", "e2e_mean_s"),
    *("sessions", "sessions_cut", "session_mean_s", "session_p90_s"),
)


def print_summaries(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Runs of one setting, a column a policy."""
    print("{model} on {instances} instances of {hardware}, trace {trace}".format(**summaries[0]))
    if load := [
        f"load.{key}={summaries[0][key]:g}" for key in ("concurrency", "rate_rps") if summaries[0][key]
    ]:
        print(f"Requests are sent by {' and '.join(load)}, not at the trace's times.")
    print(f"{summaries[0]['source']}.")
    notes = notes_once_each({f"Under {each['policy']}": each for each in summaries})
    print(*describe_setup(summaries[0]), *notes, "", sep="\n")
    print_table({each["policy"]: {key: each[key] for key in _SHOWN if key in each} for each in summaries})


def notes_once_each(by_run: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The notes on several runs' loads. One that holds for all is said once, and any other after its run's name."""
    notes = {run: load_notes(summary) for run, summary in by_run.items()}
    lines = (
        note[0].upper() + note[1:] if all(note in each for each in notes.values()) else f"{run}, {note}"
        for run, own in notes.items()
        for note in own
    )
    return list(dict.fromkeys(lines))


def describe_setup(setup: Mapping[str, Any]) -> list[str]:
    """An instance's precisions and pools, then the caveats. `setup` is a summary, or those keys of one."""
    sizes_gb = {"DRAM": setup["dram_gb"], "NVMe": setup["nvme_gb"]}
    pools = " and ".join(f"{gb:,g} GB of {name}" for name, gb in sizes_gb.items() if gb)
    gpus, kind = _gpus(setup["tensor_parallel"]), "local pools" if setup["pools"] == "local" else "pools"
    instance = (
        f"An instance has {gpus}, {setup['weight_dtype']} weights, {setup['hbm_tokens']:,} tokens of "
        f"{setup['kv_cache_dtype']} KV cache in HBM, and {f'{kind} of {pools}' if pools else 'no pools'}."
    )
    if count := setup.get("prefill_instances"):
        instance += (
            f" Prompts are computed on {count} more, of {_gpus(setup['prefill_tensor_parallel'])} each."
        )
    return [instance, *(setup[key] for key in CAVEATS if key in setup)]


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"


def print_rule(attainment: float, ttft_p99_s: float, slos: Mapping[str, Mapping[str, float]]) -> None:
    print(f"\nEvery length bin must keep {attainment:.1%} within these SLOs, ", end="")
    print(f"and the p99 TTFT be at most {ttft_p99_s:g} s.\n")
    print_table(slos)


def print_table(columns: Mapping[str, Mapping[str, float | None]]) -> None:
    """The first column decides the rows."""
    keys = list(next(iter(columns.values())))
    cells = [[name, *(_number(column.get(key)) for key in keys)] for name, column in columns.items()]
    for row, key in enumerate(["", *keys]):
        print(key.ljust(max(map(len, keys))), *(c[row].rjust(max(map(len, c))) for c in cells), sep="  ")


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
