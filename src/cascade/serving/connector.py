"""What Cascade's KV connectors add to the ones that they extend."""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.v1.request import Request

from cascade.errors import InputError


class Found(NamedTuple):
    """The tokens that follow a request's hit in HBM: first those in DRAM, then those that only NVMe holds."""

    dram_tokens: int
    nvme_tokens: int


class RestoreBudget(Protocol):
    """What a connector asks of the scheduler, which knows each request's latency budget."""

    def affordable_tokens(self, request: Request, hit_tokens: int, found: Found, chunk_tokens: int) -> int:
        """Return how many tokens of `found` to restore, where the connector moves `chunk_tokens` at a time.

        `hit_tokens` are in HBM already. If the answer reaches into NVMe, that read is taken to begin now.
        """

    def begin(self, request: Request, restored_tokens: int) -> None:
        """Record that vLLM has admitted the request, and starts to copy this many tokens into HBM."""


class BudgetConnector(KVConnectorBase_V1):
    """A KV connector that restores only what a request's budget affords. It needs Cascade's scheduler."""

    restores: RestoreBudget | None = None  # set by Cascade's scheduler

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        if vllm_config.scheduler_config.scheduler_cls is None:
            raise InputError(
                f"{type(self).__name__} takes its budgets from --scheduler-cls cascade.serving..."
            )
        super().__init__(vllm_config, role, kv_cache_config)

    @abstractmethod
    def find(self, request: Request, hit_tokens: int) -> Found | None:
        """Return what is cached below HBM past the first `hit_tokens`, or None until the lookup has ended."""

    def update_state_after_alloc(self, request: Request, blocks: Any, num_external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, num_external_tokens)
        if self.restores:
            self.restores.begin(request, num_external_tokens)
