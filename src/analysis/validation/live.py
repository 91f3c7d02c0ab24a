"""One run of the plan, on a server of its own."""

import asyncio
import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from analysis.validation.design import BASELINE, Trial
from analysis.validation.trials import read_plan
from cascade.config.schema import Config
from cascade.live import server
from cascade.live.client import Endpoint, connect
from cascade.live.recording import Step, read_steps, recorder_flags
from cascade.live.replay import replay
from cascade.results.slo import by_name, class_slos
from cascade.sim.step_time import StepTime
from cascade.traces.tree import BLOCK_TOKENS
from profiling.deployment import write_scheduler_settings

_COUNTER = re.compile(r"^(cascade:\w+|vllm:num_preemptions)_total(\{.*\})? (\S+)$", re.MULTILINE)
_KEPT_LABEL = re.compile(r'(?:decision|outcome)="(\w+)"')


def run_trial(folder: Path, trial: Trial) -> None:
    plan, trace = read_plan(folder)
    config, system = plan.setting(trial)
    slos = class_slos(config, system, trace)
    out = folder / "runs" / trial.name
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        settings = write_scheduler_settings(Path(scratch), config, system, by_name(slos, trace))
        # The baseline is stock vLLM, with none of this project's scheduling in it.
        stock = trial.policy == BASELINE and trial.experiment != "throttled"
        flags = recorder_flags(Path(scratch), None if stock else settings)
        if trial.experiment == "throttled":
            flags += _tier_flags(config, Path(scratch))
        with server.running(plan.design.profile.server, config.engine, flags, out / "server.log") as port:
            endpoint = Endpoint(url=server.url(port))
            asyncio.run(_warm_up(endpoint, config.engine.token_budget))
            started_s = time.monotonic()
            result = replay(endpoint, trace, slos, config.load, config.seed)
            result.summary["counters"] = read_counters(server.get(port, "/metrics"))
        result.summary["step_time_ratio"] = _step_time_ratio(
            read_steps(Path(scratch), started_s), plan.step_time
        )
    result.write(out)


def read_counters(exposition: str) -> dict[str, float]:
    """Return the plug-in's Prometheus counters, summed over classes and engines."""
    totals: Counter[str] = Counter()
    for name, labels, value in _COUNTER.findall(exposition):
        totals[".".join([name, *_KEPT_LABEL.findall(labels)])] += round(float(value))
    return dict(sorted(totals.items()))


async def _warm_up(endpoint: Endpoint, token_budget: int) -> None:
    """Get a server's slow first steps done, with tokens that no prompt of the trace starts with."""
    async with connect(endpoint) as client:
        await asyncio.gather(*(client.complete([token] * token_budget, 4, {}) for token in (100, 101, 102)))


def _step_time_ratio(steps: list[Step], step_time: StepTime) -> float:
    """Measured over predicted time, for the batches that the run made. It explains errors, and fits nothing."""
    predicted_s = sum(step.modelled_s(step_time) for step in steps)
    return sum(step.end_s - step.start_s for step in steps) / predicted_s


def _tier_flags(config: Config, scratch: Path) -> list[str]:
    disk = {
        "type": "ThrottledTier",
        "module_path": "cascade.live.throttle",
        "root_dir": str(scratch / "blocks"),
        "gb_s": config.memory.nvme_gb_s,
    }
    connector = {
        "kv_connector": "BudgetOffloadingConnector",
        "kv_connector_module_path": "cascade.serving",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {
            "spec_name": "TieringOffloadingSpec",
            "cpu_bytes_to_use": int(config.memory.dram_gb * 1e9),
            "secondary_tiers": [disk],
        },
    }
    blocks = (config.memory.hbm_tokens or 0) // BLOCK_TOKENS + 1  # vLLM keeps one for itself
    return [f"--num-gpu-blocks-override={blocks}", f"--kv-transfer-config={json.dumps(connector)}"]
