"""Start a deployment's timed servers, and for the fleet Envoy and the picker."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from analysis.validation.design import BASELINE, Trial
from analysis.validation.timed.design import Deployment, Fleet, TimedDesign
from analysis.validation.timed.plan import TimedPlan
from cascade.errors import InputError
from cascade.live import server
from cascade.live.timed.step_log import LOG_VARIABLE
from cascade.simulation import simulate
from cascade.traces.trace import Trace
from profiling.deployment import write_scheduler_settings

_STOCK_SCHEDULER = "--scheduler-cls=vllm.v1.core.sched.async_scheduler.AsyncScheduler"
_POLL_S = 5  # the routers that read no metrics need only know that a server is up


class Running(NamedTuple):
    url: str
    ports: list[int]  # of its vLLM servers
    step_logs: list[Path]


def write_simulated(plan: TimedPlan, trace: Trace, deployment: Deployment, scratch: Path) -> None:
    """Write what `cascade simulate` would, which is all that a timed server reads."""
    config, system = plan.setting(deployment.trials[0])
    result = simulate(config, system, trace)
    result.write(scratch, requests=False)
    write_scheduler_settings(scratch, config, system, result.summary["slo"])


@contextmanager
def running(design: TimedDesign, deployment: Deployment, scratch: Path, logs: Path) -> Iterator[Running]:
    """Serve what `write_simulated` left in `scratch` until the block ends."""
    # The baseline is stock vLLM, with none of this project's scheduling in it.
    flags = [_STOCK_SCHEDULER] if deployment.trials[0].policy == BASELINE else []
    step_logs = [scratch / f"steps-{n}.jsonl" for n in range(deployment.instances)]
    with ExitStack() as stack:
        ports = []
        for n, step_log in enumerate(step_logs):
            command, log = ["cascade.live.timed", str(scratch), *flags], logs / f"{deployment.name}-{n}.log"
            starting = server.started(design.python, command, log, **{LOG_VARIABLE: str(step_log)})
            ports.append(stack.enter_context(starting))
        url = server.url(ports[0])
        if len(ports) > 1:
            url = stack.enter_context(_routed(design.fleet, deployment.trials[0], ports, scratch))
        yield Running(url, ports, step_logs)


@contextmanager
def _routed(fleet: Fleet, trial: Trial, ports: list[int], scratch: Path) -> Iterator[str]:
    """Run `cascade route` in front of the servers, and yield Envoy's URL."""
    command = [
        *(sys.executable, "-m", "cascade", "route", f"endpoints=[{','.join(map(server.url, ports))}]"),
        *(f"router={fleet.router_of(trial)}", f"poll_s={_POLL_S}", "picker.port=0", "envoy.port=0"),
        *(f"envoy.binary='{fleet.envoy}'", f"out='{scratch}'"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next((line for line in process.stdout or () if line.startswith("Send requests to")), None)
            if line is None:
                raise InputError("`cascade route` did not start; the lines above say why")
            yield line.split()[-1]
        finally:
            process.terminate()
