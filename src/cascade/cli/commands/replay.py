"""Send a trace to a live server. For example: cascade replay trace.requests=200 slo.ttft_s=2 slo.tpot_s=0.1

It takes the trace, load and SLO keys of `cascade simulate`, and writes the same files. load.concurrency=8
keeps 8 requests or sessions in flight, and load.rate_rps=2 starts 2 a second. SLOs that are not given come
from `model` and `hardware`, so name the server's own profile with hardware.profile=FILE.
"""

from cascade.cli.printing import print_table
from cascade.config import outputs
from cascade.config.compose import checked, output_folder
from cascade.errors import InputError
from cascade.live.client import Endpoint
from cascade.live.replay import replay
from cascade.resolve import resolve, to_config
from cascade.results.slo import class_slos
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

CONFIG = "replay"

_SHOWN = (
    *("requests", "failed", "violation_rate", "goodput_tok_s", "throughput_tok_s", "cached_share"),
    *("ttft_mean_s", "ttft_p50_s", "ttft_p99_s", "tpot_mean_s", "tpot_p99_s", "e2e_mean_s", "send_lag_max_s"),
    *("sessions", "sessions_cut", "session_mean_s", "session_p90_s"),
)


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    config, endpoint = to_config(values), checked(values["server"], Endpoint, "server")
    load = config.load
    trace = load_workload(config.trace, config.seed, needs_times=load.needs_times)
    trace.print_notes()
    out = output_folder(values, outputs.REPLAY)
    slos = class_slos(config, load_system(config), trace)
    result = replay(endpoint, trace, slos, load, config.seed, stored=True)
    result.write(out)
    print(f"{result.summary['source']}.", *result.manifest["notes"], "", sep="\n")
    print_table({"live": {key: result.summary[key] for key in _SHOWN if key in result.summary}})
    print(f"Wrote {out}")
    if limit := result.summary.get("client_limit"):
        raise InputError(f"the run stopped early, since {limit}")
    if not result.summary["completed"]:
        which = "every request after the warm-up" if "warmup_requests" in result.summary else "every request"
        raise InputError(f"{which} failed, the first with: {next(filter(None, result.requests.error))}")
