"""Runs in Vidur's environment: its scheduler and event loop, with our step time in place of its own."""

import multiprocessing
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
from vidur import config
from vidur.entities import Request
from vidur.events import RequestArrivalEvent
from vidur.execution_time_predictor import ExecutionTimePredictorRegistry
from vidur.simulator import Simulator
from vidur.types import ExecutionTimePredictorType

from analysis.validation.oracles.vidur_case import Case, Times
from cascade.sim.step_time import StepTime


class Predictor:
    def __init__(self, step_time: StepTime) -> None:
        self.step_time = step_time

    def get_execution_time(self, batch: Any, stage: int) -> Any:
        formula, extra_ms = self.step_time, 0.0
        for request, tokens in zip(batch.requests, batch.num_q_tokens, strict=True):
            if request.is_prefill_complete:
                # Vidur counts the token last generated as processed, though it has no KV yet.
                extra_ms += formula.decode_ms + formula.kv_token_ms * (request.num_processed_tokens - 1)
            else:
                extra_ms += formula.pair_ms * tokens * (request.num_processed_tokens + tokens / 2)
        mixed = len({request.is_prefill_complete for request in batch.requests}) == 2
        step_s = float(formula.base_s(sum(batch.num_q_tokens))) + (extra_ms + mixed * formula.mixed_ms) / 1e3
        return SimpleNamespace(total_time=step_s, model_time=step_s)


class Replay(Simulator):
    def __init__(self, settings: Any, requests: list[Any]) -> None:
        self.requests = requests
        super().__init__(settings)

    def _init_event_queue(self) -> None:
        self._add_events([RequestArrivalEvent(request.arrived_at, request) for request in self.requests])

    def _write_output(self) -> None:
        pass


def serve(case: Case, scratch: Path) -> Times:
    default = ExecutionTimePredictorType.RANDOM_FORREST
    ExecutionTimePredictorRegistry.unregister(default)
    ExecutionTimePredictorRegistry.register(default, lambda **_: Predictor(case.step_time))
    cluster = config.ClusterConfig(
        # The model and the device would only choose step times and the memory, and we give both.
        replica_config=config.ReplicaConfig(num_pipeline_stages=1, enable_sequence_pipeline_parallel=False),
        replica_scheduler_config=config.SarathiSchedulerConfig(
            chunk_size=case.token_budget, batch_size_cap=case.max_seqs
        ),
        cache_config=config.CacheConfig(num_blocks=10**9),
    )
    metrics = config.MetricsConfig(
        write_metrics=False, enable_chrome_trace=False, store_plots=False, output_dir=str(scratch)
    )
    requests = [Request(*arrival) for arrival in case.arrivals]
    Replay(config.SimulationConfig(cluster_config=cluster, metrics_config=metrics), requests).run()
    return [(each.prefill_completed_at, each.completed_at) for each in requests]


if __name__ == "__main__":
    asked, answered = map(Path, sys.argv[1:])
    cases = msgspec.json.decode(asked.read_bytes(), type=list[Case])
    # Vidur numbers its replicas with a global counter, so each case needs a new process.
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        answered.write_bytes(msgspec.json.encode([pool.apply(serve, (case, asked.parent)) for case in cases]))
