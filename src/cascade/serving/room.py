"""HBM as a step's plan sees it: what is free once the decodes and every started prefill have theirs."""

from bisect import bisect_left
from functools import cached_property
from typing import TYPE_CHECKING

from vllm.v1.request import Request

from cascade.policy.tiers import TIER_1
from cascade.serving.ticket import Ticket

if TYPE_CHECKING:
    from cascade.serving.scheduler import Scheduler


class Room:
    def __init__(self, scheduler: "Scheduler", decodes: list[Request], chunks: dict[Ticket, int]) -> None:
        self._scheduler = scheduler
        self._queues = scheduler.queues
        self._pool = scheduler.kv_cache_manager.block_pool
        self._block_tokens: int = scheduler.block_size
        self._decodes = decodes
        self._chunks = chunks  # as planned so far
        free_blocks = self._pool.get_num_free_blocks()
        # A step that preempts admits no one else, or its victim could come straight back.
        self.preempted = free_blocks < len(decodes) and free_blocks < self._decode_blocks

    def spare_blocks(self) -> int:
        """Blocks are taken chunk by chunk, so those that started prefills have yet to take are not spare."""
        owed_blocks = sum(
            self._scheduler.remaining_blocks(ticket.request)
            if ticket.request.num_computed_tokens
            else ticket.owed_blocks
            for ticket in self._queues.started
        )
        free_blocks: int = self._pool.get_num_free_blocks()
        return free_blocks - self._decode_blocks - owed_blocks

    def may_run_out(self) -> bool:
        """Whether vLLM could have to preempt in this step."""
        most_blocks = len(self._scheduler.running) + self._scheduler.max_num_scheduled_tokens
        return self._pool.get_num_free_blocks() < most_blocks and self.spare_blocks() < 0

    def look_up(self, request: Request) -> tuple[int, int]:
        """The tokens that HBM will hold for it after the chunks planned so far, and the free blocks it needs."""
        manager = self._scheduler.kv_cache_manager
        blocks, hit_tokens, *_ = manager.get_computed_blocks(request)
        in_use = sum(block.ref_cnt > 0 for group in blocks.blocks for block in group)
        if manager.prefix_cache_lookup_enabled(request):
            shared = max((self._shared_blocks(request, ticket) for ticket in self._chunks), default=0)
            hit_tokens, in_use = max(hit_tokens, shared * self._block_tokens), max(in_use, shared)
        return hit_tokens, self._scheduler.remaining_blocks(request) - in_use

    def make_room(self, ticket: Ticket, needed_blocks: int) -> bool:
        """Whether the whole prompt fits, if need be after evicting prefills that can better afford to wait."""
        while (short := needed_blocks - self.spare_blocks()) > 0:
            # Only on a first admission, or two prefills could evict each other for ever.
            if ticket.tier != TIER_1 or ticket.preemptions:
                return False
            victims = self._outranking(ticket)
            if short > sum(-(-victim.request.num_tokens // self._block_tokens) for victim in victims):
                return False
            self._scheduler.preempt(max(reversed(victims), key=self._queues.victim_rank))
            self.preempted = True
            needed_blocks = self.look_up(ticket.request)[1]  # the victim may have held part of its prefix
        return True

    def promise(self, ticket: Ticket, hit_tokens: int, needed_blocks: int) -> None:
        ticket.hbm_hit_tokens = hit_tokens
        ticket.owed_blocks = needed_blocks

    @cached_property
    def _decode_blocks(self) -> int:
        return [request.num_computed_tokens % self._block_tokens for request in self._decodes].count(0)

    def _outranking(self, ticket: Ticket) -> list[Ticket]:
        own_rank = self._queues.victim_rank(ticket)
        return [
            other
            for other in self._queues.started
            if other not in self._chunks
            and self._queues.victim_rank(other) > own_rank
            and self._scheduler.can_preempt(other.request)
        ]

    def _shared_blocks(self, request: Request, other: Ticket) -> int:
        """The request's first blocks that `other` has computed by the end of its chunk."""
        end_tokens = min(other.reusable_tokens + self._chunks[other], request.num_tokens - 1)
        hash_tokens: int = self._scheduler.hash_block_size
        ours, theirs = request.block_hashes, other.request.block_hashes
        # Each hash covers all before it, so two lists that differ once differ from there on.
        hashes = range(min(end_tokens // hash_tokens, len(ours), len(theirs)))
        return (
            bisect_left(hashes, True, key=lambda i: ours[i] != theirs[i]) * hash_tokens // self._block_tokens
        )
