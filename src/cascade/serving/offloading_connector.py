"""Budget-bounded restores from vLLM's own DRAM and disk tiers."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.v1.kv_offload.base import LookupResult
from vllm.v1.request import Request

from cascade.errors import InputError
from cascade.serving.compatibility import require, skips_restores
from cascade.serving.connector import BudgetConnector, Found

_NAMES = ("_acquire_step", "_req_status", "config.kv_group_configs", "manager.lookup")


class BudgetOffloadingConnector(BudgetConnector, OffloadingConnector):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        if self.connector_scheduler is None:  # in a worker
            return
        require(self.connector_scheduler, _NAMES, "vllm")
        groups = self.connector_scheduler.config.kv_group_configs
        if len(groups) != 1 or groups[0].sliding_window_size_in_chunks is not None:
            raise InputError(f"{type(self).__name__} needs a model whose layers all use full attention")
        self._chunk_tokens: int = groups[0].tokens_per_chunk

    def find(self, request: Request, hit_tokens: int) -> Found | None:
        """Ask each tier by itself: a lookup through their manager would start to copy all that it finds."""
        if skips_restores(request):
            return Found(0, 0)
        self.connector_scheduler._acquire_step()
        manager = self.connector_scheduler.manager
        dram = getattr(manager, "primary_tier", manager)
        status = self.connector_scheduler._req_status[request.request_id]
        status.update_offload_keys()
        context = status.req_context
        disks = [
            tier
            for tier in getattr(manager, "secondary_tiers", ())
            if context.load_tier_filter.allows(tier.medium, tier.locality)
        ]

        dram_end = end = hit_tokens // self._chunk_tokens
        pending = False
        for key in status.group_states[0].offload_keys[end:]:
            if dram.lookup(key, context) is LookupResult.MISS:
                results = {tier.lookup(key, context) for tier in disks}
                if results <= {LookupResult.MISS}:
                    break
                # Go on past an open answer, so that a tier gets all its questions in one batch.
                pending |= LookupResult.HIT not in results
            elif dram_end == end:
                dram_end += 1
            end += 1
        if pending:
            return None
        dram_tokens = max(dram_end * self._chunk_tokens - hit_tokens, 0)
        return Found(dram_tokens, max(end * self._chunk_tokens - hit_tokens, 0) - dram_tokens)

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        limit_tokens = None
        if self.restores:
            if (found := self.find(request, num_computed_tokens)) is None:
                return None, False
            limit_tokens = self.restores.affordable_tokens(
                request, num_computed_tokens, found, self._chunk_tokens
            )
        matched: tuple[int | None, bool] = self.connector_scheduler.get_num_new_matched_tokens(
            request, num_computed_tokens, max_num_new_tokens=limit_tokens
        )
        return matched
