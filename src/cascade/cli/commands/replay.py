"""Send a trace to a live server. For example: cascade replay trace.requests=200 slo.ttft_s=2 slo.tpot_s=0.1

It takes the trace, load and SLO keys of `cascade simulate`, and writes the same files. load.concurrency=8
keeps 8 requests in flight, and load.rate_rps=2 sends 2 a second. SLOs that are not given come
from `model` and `hardware`, so name the server's own profile with hardware.profile=FILE.
"""

from cascade.cli.printing import print_table
from cascade.config.compose import checked, output_folder
from cascade.errors import InputError
from cascade.live.client import Endpoint
from cascade.live.replay import replay
from cascade.resolve import resolve, to_config
from cascade.results.result import with_trace
from cascade.results.slo import class_slos
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

CONFIG = "replay"

_SHOWN = (
    *("requests", "failed", "violation_rate", "goodput_tok_s", "throughput_tok_s", "cached_share"),
    *("ttft_mean_s", "ttft_p50_s", "ttft_p99_s", "tpot_mean_s", "tpot_p99_s", "e2e_mean_s", "send_lag_max_s"),
)


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    config, endpoint = to_config(values), checked(values["server"], Endpoint, "server")
    load = config.load
    trace = load_workload(config.trace, config.seed, needs_times=load.needs_times)
    trace.print_notes()
    out = output_folder(values)
    slos = class_slos(config, load_system(config), trace)
    result = replay(endpoint, trace, slos, load, config.seed)
    with_trace(result, trace).write(out)  # `cascade calibrate` needs the prefixes
    print(f"{result.summary['source']}.\n")
    print_table({"live": {key: result.summary[key] for key in _SHOWN}})
    print(f"Wrote {out}")
    if not result.summary["completed"]:
        raise InputError(f"every request failed, the first with: {result.requests.error[0]}")
