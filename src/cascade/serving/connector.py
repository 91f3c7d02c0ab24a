"""What Cascade's KV connectors add to the ones that they extend."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.v1.request import Request

from cascade.errors import InputError

if TYPE_CHECKING:
    from cascade.serving.restores import Restores


class Found(NamedTuple):
    """The tokens that follow a request's hit in HBM: first those in DRAM, then those that only NVMe holds."""

    dram_tokens: int
    nvme_tokens: int


class BudgetConnector(KVConnectorBase_V1):
    restores: "Restores | None" = None  # set by Cascade's scheduler

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        if vllm_config.scheduler_config.scheduler_cls is None:
            raise InputError(
                f"{type(self).__name__} takes its budgets from --scheduler-cls cascade.serving..."
            )
        super().__init__(vllm_config, role, kv_cache_config)

    @abstractmethod
    def find(self, request: Request, hit_tokens: int) -> Found | None:
        """None until the lookup has ended."""

    def update_state_after_alloc(self, request: Request, blocks: Any, num_external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, num_external_tokens)
        if self.restores:
            self.restores.begin(request, num_external_tokens)
