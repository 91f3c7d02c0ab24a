"""Budget-bounded restores from an LMCache server.

LMCache's lookup brings all that it finds from disk into DRAM before it answers. That time has left the
budget by then, so the bound is on the last hop alone.
"""

from typing import Any

from lmcache.integration.vllm.lmcache_mp_connector import LMCacheMPConnector
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.v1.request import Request

from cascade.serving.compatibility import require
from cascade.serving.connector import BudgetConnector, Found

_NAMES = (
    "_get_or_create_request_tracker",
    "_get_request_tracker",
    "scheduler_adapter.lmcache_tokens_per_chunk",
)


class BudgetLMCacheConnector(BudgetConnector, LMCacheMPConnector):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        if role == KVConnectorRole.SCHEDULER:
            require(self, _NAMES, "lmcache")
        # By request, the part of its hit that the latest answer left out. LMCache has that part locked.
        self._declined: dict[str, tuple[int, int]] = {}
        self._loading: set[str] = set()
        self._reported_twice: set[str] = set()

    def find(self, request: Request, hit_tokens: int) -> Found | None:
        tokens, _ = super().get_num_new_matched_tokens(request, hit_tokens)
        return None if tokens is None else Found(tokens, 0)

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        self._declined.pop(request.request_id, None)
        if (found := self.find(request, num_computed_tokens)) is None:
            return None, False
        tokens = found.dram_tokens
        if self.restores:
            chunk_tokens = self.scheduler_adapter.lmcache_tokens_per_chunk
            tokens = min(
                tokens, self.restores.affordable_tokens(request, num_computed_tokens, found, chunk_tokens)
            )
        if 0 < tokens < found.dram_tokens:
            hit_end = self._get_request_tracker(request.request_id).num_lmcache_hit_tokens
            self._declined[request.request_id] = (num_computed_tokens + tokens, hit_end)
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Request, blocks: Any, num_external_tokens: int) -> None:
        """Shorten the hit only now: a request is asked about many times, and a lock is released once."""
        if (declined := self._declined.pop(request.request_id, None)) and num_external_tokens:
            tracker = self._get_request_tracker(request.request_id)
            tracker.pending_free_ranges.append(declined)
            tracker.num_lmcache_hit_tokens = declined[0]
        if num_external_tokens:
            self._loading.add(request.request_id)
        super().update_state_after_alloc(request, blocks, num_external_tokens)

    def request_finished(self, request: Request, *args: Any, **kwargs: Any) -> tuple[bool, Any]:
        self._declined.pop(request.request_id, None)
        self._get_or_create_request_tracker(request)  # LMCache may read it, even of one aborted in the queue
        frees_later, params = super().request_finished(request, *args, **kwargs)
        if frees_later and request.request_id in self._loading:
            self._reported_twice.add(request.request_id)
        return frees_later, params

    def update_connector_output(self, connector_output: Any) -> None:
        """LMCache reports a request that was aborted during its restore as both received and sent.

        vLLM frees it on each report, and dies on the second. So only the later one is let through.
        """
        super().update_connector_output(connector_output)
        self._loading.difference_update(connector_output.finished_recving or ())
        for reported in (connector_output.finished_recving, connector_output.finished_sending):
            for request_id in self._reported_twice.intersection(reported or ()):
                self._reported_twice.remove(request_id)
                reported.remove(request_id)
