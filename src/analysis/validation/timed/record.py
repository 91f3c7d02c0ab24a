"""Make the runs of a plan that are still missing. Timed servers mostly sleep, so several run side by side."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from joblib import Parallel, delayed

from analysis.validation.design import Trial
from analysis.validation.live import read_counters
from analysis.validation.timed import servers
from analysis.validation.timed.design import Deployment
from analysis.validation.timed.pilot import fit_host_costs
from analysis.validation.timed.plan import TimedPlan, read_plan
from cascade.files import digest, read_json
from cascade.live import server
from cascade.live.client import Endpoint
from cascade.live.replay import replay
from cascade.live.timed.step_log import StepTimes, read_step_times
from cascade.results.slo import class_slos

# All replay one trace. If they began together, each request would reach all servers at once, and wait for a core.
_STAGGER_S = 1.7


def record(folder: Path) -> None:
    plan, trace = read_plan(folder)
    for batch in batches(missing(plan, folder), plan.design.servers_at_once):
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            starts = []
            for deployment in batch:
                own = Path(scratch, deployment.name)
                servers.write_simulated(plan, trace, deployment, own)
                starts.append(servers.running(plan.design, deployment, own, folder / "logs"))
            # Starting takes a core, so no run begins until all are up, and none stops until all have ended.
            with ThreadPoolExecutor(len(batch)) as threads:
                running = list(threads.map(stack.enter_context, starts))
            Parallel(n_jobs=len(batch))(
                delayed(_serve)(folder, deployment, running[n], n * _STAGGER_S)
                for n, deployment in enumerate(batch)
            )


def missing(plan: TimedPlan, folder: Path) -> Iterator[Deployment]:
    """Yield the deployments with only those runs that are absent, or were made under other settings."""

    def is_recorded(trial: Trial) -> bool:
        file = folder / "runs" / trial.name / "summary.json"
        return file.exists() and read_json(file, dict[str, Any])["setting"] == setting_digest(plan, trial)

    for deployment in plan.design.deployments():
        if trials := [trial for trial in deployment.trials if not is_recorded(trial)]:
            yield deployment._replace(trials=trials)


def setting_digest(plan: TimedPlan, trial: Trial) -> str:
    return digest(*plan.setting(trial))


def batches(deployments: Iterable[Deployment], most_servers: int) -> list[list[Deployment]]:
    found: list[list[Deployment]] = []
    for deployment in deployments:
        if not found or sum(each.instances for each in [*found[-1], deployment]) > most_servers:
            found.append([])
        found[-1].append(deployment)
    return found


def _serve(folder: Path, deployment: Deployment, running: servers.Running, wait_s: float) -> None:
    """Make one deployment's runs. It has a process to itself, so that no client waits for another."""
    plan, trace = read_plan(folder)
    endpoint = Endpoint(url=running.url)
    time.sleep(wait_s)
    host_costs = fit_host_costs(endpoint, *plan.setting(deployment.trials[0]), trace)
    for number, trial in enumerate(deployment.trials, start=1):
        config, system = plan.setting(trial)
        before, started_s = _counters(running), time.monotonic()
        # Another seed gives other tokens, so nothing that the server has cached is of use.
        result = replay(endpoint, trace, class_slos(config, system, trace), config.load, config.seed + number)
        counters = _counters(running)
        counters.subtract(before)
        result.summary.update(
            setting=setting_digest(plan, trial),
            host_costs=msgspec.to_builtins(host_costs),
            counters=dict(counters),
            **lateness([read_step_times(log, started_s) for log in running.step_logs]),
        )
        result.write(folder / "runs" / trial.name)
        shown = {key: round(result.summary[key], 3) for key in ("failed", "stall_max_s", "send_lag_max_s")}
        print(trial.name, shown, flush=True)


def _counters(running: servers.Running) -> Counter[str]:
    totals: Counter[str] = Counter()
    for port in running.ports:
        totals.update(read_counters(server.get(port, "/metrics")))
    return totals


def lateness(logs: list[list[StepTimes]]) -> dict[str, float]:
    """Return how the engines kept up: their steps' time over the modelled one, and their latest wake-up."""
    taken_s = modelled_s = stall_s = 0.0
    for steps in filter(None, logs):
        submitted, start, end, collected = np.array([msgspec.structs.astuple(step) for step in steps]).T
        taken_s += (collected - np.maximum(submitted, np.append(0, collected[:-1]))).sum()
        modelled_s += (end - start).sum()
        stall_s = max(stall_s, (collected - end).max())
    return {"step_time_ratio": float(taken_s / modelled_s), "stall_max_s": float(stall_s)}
