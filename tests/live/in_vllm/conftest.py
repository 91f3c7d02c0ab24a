import os

import pytest
from msgspec.structs import replace

from cascade.config.links import Link
from cascade.config.schema import PolicyConfig
from cascade.live.virtual_case import Server, offline_environment
from cascade.serving.settings import ClassSlo, EstimatorSettings, PluginSettings

os.environ.update(offline_environment())

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.outputs import KVConnectorOutput

from cascade.live.virtual_clock import VirtualEngine

_ON = "overtake demote_on_arrival demote_expired promote stage_on_arrival bound_restore preempt_by_budget"
SETTINGS = PluginSettings(
    policy=PolicyConfig(
        name="cascade", order="budget", reserved_share=0.05, **dict.fromkeys(_ON.split(), True)
    ),
    classes={"default": ClassSlo(ttft_s=100, tpot_s=1)},
    default_class="default",
    estimator=EstimatorSettings(
        coefficients=(0, 0, 1e-3, 0, 0, 0), token_budget=100, max_decodes=7, max_context_tokens=0, guardband=1
    ),
    kv_bytes_per_token=10**6,
    dram=Link(latency_ms=1, gb_s=1),
    nvme=Link(latency_ms=1, gb_s=1),
)


class Engine(VirtualEngine):
    """A step takes 1 ms a token. The connector's transfers end one step after they begin."""

    transfers = ({}, {})

    def add(self, number, tokens, outputs=1, slo_s=1, prefix=None):
        prompt = [1000 + number if prefix is None else prefix] * tokens
        request = self.request(number, prompt, outputs, self.now_s, {"ttft_slo_s": slo_s})
        self.scheduler.add_request(request)
        return request

    def execute(self, output):
        result = super().execute(output)
        if jobs := output.kv_connector_metadata:
            (loads, stores), self.transfers = self.transfers, (jobs.load_jobs, jobs.store_jobs)
            result.kv_connector_output = KVConnectorOutput(
                finished_recving={job.req_id for job in loads.values()},
                kv_connector_worker_meta=OffloadingWorkerMetadata(dict.fromkeys([*loads, *stores], 1)),
            )
        return result


@pytest.fixture
def make_engine():
    def make(
        hbm_tokens=10_000, async_scheduling=False, connector=False, switches=None, windows=(0,), **options
    ):
        server = Server(
            settings=replace(SETTINGS, policy=replace(SETTINGS.policy, **switches or {})),
            hbm_tokens=hbm_tokens,
            token_budget=100,
            max_seqs=8,
            base_ms=0,
            per_token_ms=1,
            async_scheduling=async_scheduling,
            windows=windows,
        )
        transfer = KVTransferConfig(
            kv_connector="BudgetOffloadingConnector",
            kv_connector_module_path="cascade.serving",
            kv_role="kv_both",
            kv_connector_extra_config={"cpu_bytes_to_use": 2**20},
        )
        return Engine(server, transfer if connector else None, **options)

    return make
