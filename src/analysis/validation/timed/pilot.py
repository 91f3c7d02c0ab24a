"""The time that the host adds to a request, fitted on lone requests that no scored run has."""

from dataclasses import replace

import msgspec
from scipy.stats import theilslopes

from cascade.config.schema import Config, LoadConfig
from cascade.errors import InputError
from cascade.live.client import Endpoint
from cascade.live.replay import replay
from cascade.results.slo import class_slos
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload

_PILOT = {
    "trace.name": "synthetic",
    "trace.requests": 40,
    "trace.input_tokens": 4096,
    "trace.length_range": 0.01,
    "trace.output_tokens": 1,
    "trace.input_scale": 1.0,
    "trace.output_scale": 1.0,
    "load": LoadConfig(speedup=1.0, concurrency=1),
}


class HostCosts(msgspec.Struct, frozen=True):
    """The fields of `System` for the API server. They also cover the client, and any Envoy and picker."""

    api_request_s: float
    api_token_s: float

    def added_to(self, system: System) -> System:
        return system._replace(api_request_s=self.api_request_s, api_token_s=self.api_token_s)


def fit_host_costs(endpoint: Endpoint, config: Config, system: System, scored: Trace) -> HostCosts:
    """Fit a line to how much later than simulated each first token comes. This also warms the servers up."""
    pilot = config.changed(_PILOT)
    # The plug-in knows only the classes of the scored trace.
    trace = replace(load_workload(pilot.trace, pilot.seed), classes=scored.classes[:1])
    slos = class_slos(config, system, scored)[:1]
    live = replay(endpoint, trace, slos, pilot.load, pilot.seed).requests
    if error := next(filter(None, live.error), None):
        raise InputError(f"a request of the pilot failed at {endpoint.url}: {error}")
    added_s = live.ttft_s - simulate(pilot, system, trace, slos).requests.ttft_s
    # It takes medians, so a server's slow first requests do not move it.
    line = theilslopes(added_s, trace.input_tokens, method="joint")
    return HostCosts(max(float(line.intercept), 0.0), max(float(line.slope), 0.0))
