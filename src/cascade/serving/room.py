"""HBM as a step's plan sees it, and the preemptions that make the plan fit.

Should these sums fall short, as they can with draft tokens, vLLM preempts by its own rule.
"""

from bisect import bisect_left
from itertools import islice
from typing import TYPE_CHECKING

from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.request import Request

from cascade.policy.tiers import TIER_1
from cascade.serving.ticket import Ticket

if TYPE_CHECKING:
    from cascade.serving.scheduler import Scheduler


class Room:
    def __init__(self, scheduler: "Scheduler", decodes: list[Request], chunks: dict[Ticket, int]) -> None:
        self.preempted = False
        self._scheduler = scheduler
        self._queues = scheduler.queues
        self._free_blocks = scheduler.kv_cache_manager.block_pool.get_num_free_blocks
        self._block_tokens: int = scheduler.block_size
        self._decodes = decodes
        self._chunks = chunks  # as planned so far

    def fit_decodes(self) -> None:
        while self._free_blocks() < len(self._decodes) and self._free_blocks() < self._decode_blocks():
            decoding = [self._scheduler.tickets[request] for request in self._decodes]
            if not self._preempt_one([*decoding, *self._queues.started]):
                return

    def fit_chunk(self, ticket: Ticket, tokens: int) -> bool:
        """Whether a started prefill can take `tokens` more. It may itself be the victim."""
        # A request takes a block at most for each of its tokens.
        if self._free_blocks() >= self._scheduler.max_num_scheduled_tokens:
            return True
        while self._spare_blocks() + self._later_blocks(ticket, tokens) < 0:
            if ticket in self._chunks or not self._preempt_one(self._idle_prefills()):
                return False
            if ticket not in self._queues.started:
                return False
        return True

    def fit_prompt(self, ticket: Ticket) -> int | None:
        """Promise a waiting request room for its whole prompt, and return its hit. None if there is no room.

        It may evict prefills that can better afford to wait.
        """
        while True:
            ticket.hbm_hit_tokens, ticket.owed_blocks = self._look_up(ticket.request)
            if self._is_ample(ticket.owed_blocks):
                return ticket.hbm_hit_tokens
            short = ticket.owed_blocks - self._spare_blocks()
            if short <= 0:
                return ticket.hbm_hit_tokens
            # Only on a first admission, or two prefills could evict each other for ever.
            if ticket.tier != TIER_1 or ticket.preemptions:
                return None
            rank = self._queues.victim_rank
            victims = [other for other in self._idle_prefills() if rank(other) > rank(ticket)]
            held = sum(self._blocks(victim.request.num_tokens) for victim in victims)
            if short > held or not self._preempt_one(victims):
                return None

    def spare_share(self) -> float:
        blocks: int = self._scheduler.kv_cache_config.num_blocks - 1  # vLLM keeps one back as its null block
        return self._spare_blocks() / blocks

    def _preempt_one(self, residents: list[Ticket]) -> bool:
        able = [ticket for ticket in residents if self._scheduler.can_preempt(ticket.request)]
        if not able:
            return False
        victim = max(able, key=lambda ticket: (self._queues.victim_rank(ticket), ticket.dispatch_number))
        if victim not in self._queues.started:
            self._decodes.remove(victim.request)
            self._queues.set_load(self._decodes)
        self._scheduler.preempt(victim)
        self.preempted = True
        return True

    def _idle_prefills(self) -> list[Ticket]:
        return [ticket for ticket in self._queues.started if ticket not in self._chunks]

    def _is_ample(self, blocks: int) -> bool:
        """A quick test that `blocks` are spare, which asks vLLM about no request."""
        owed_blocks = sum([ticket.owed_blocks for ticket in self._queues.started]) + len(self._decodes)
        return bool(blocks + owed_blocks <= self._free_blocks())

    def _spare_blocks(self) -> int:
        """Blocks are taken chunk by chunk, so those that started prefills have yet to take are not spare."""
        owed_blocks = sum(
            self._scheduler.remaining_blocks(ticket.request)
            if ticket.request.num_computed_tokens
            else ticket.owed_blocks
            for ticket in self._queues.started
        )
        free_blocks: int = self._free_blocks()
        return free_blocks - self._decode_blocks() - owed_blocks

    def _later_blocks(self, growing: Ticket, tokens: int) -> int:
        """What the started prefills will take only after this step, if `growing` gets `tokens` more."""
        return sum(
            self._blocks(ticket.request.num_tokens)
            - self._blocks(self._end(ticket) + tokens * (ticket is growing))
            for ticket in self._queues.started
        )

    def _decode_blocks(self) -> int:
        size = self._block_tokens
        return [request.num_computed_tokens % size for request in self._decodes].count(0)

    def _look_up(self, request: Request) -> tuple[int, int]:
        """The tokens that HBM will hold for it after the chunks planned so far, and the free blocks it needs."""
        manager = self._scheduler.kv_cache_manager
        blocks, hit_tokens, *_ = manager.get_computed_blocks(request)
        in_use = sum([block.ref_cnt > 0 for group in blocks.blocks for block in group])
        if len(blocks.blocks) == 1 and in_use < len(blocks.blocks[0]):
            hit_tokens = min(hit_tokens, self._surviving(blocks.blocks[0]) * self._block_tokens)
        if self._chunks and manager.prefix_cache_lookup_enabled(request):
            shared = max(self._shared_blocks(request, ticket) for ticket in self._chunks)
            hit_tokens, in_use = max(hit_tokens, shared * self._block_tokens), max(in_use, shared)
        return hit_tokens, self._scheduler.remaining_blocks(request) - in_use

    def _surviving(self, blocks: list[KVCacheBlock]) -> int:
        """How many of these stay cached once the decodes and the chunks planned so far have taken theirs."""
        taken = self._decode_blocks() + sum(
            self._blocks(self._end(ticket)) - self._blocks(ticket.reusable_tokens) for ticket in self._chunks
        )
        free = self._scheduler.kv_cache_manager.block_pool.free_block_queue.iter_blocks_after(None)
        evicted = {block.block_id for block in islice(free, taken)}
        return next((i for i, block in enumerate(blocks) if block.block_id in evicted), len(blocks))

    def _shared_blocks(self, request: Request, other: Ticket) -> int:
        """The request's first blocks that `other` has computed by the end of its chunk."""
        hash_tokens: int = self._scheduler.hash_block_size
        ours, theirs = request.block_hashes, other.request.block_hashes
        count = min(min(self._end(other), request.num_tokens - 1) // hash_tokens, len(ours), len(theirs))
        # Each hash covers all before it, so two lists that differ once differ from there on.
        equal = bisect_left(range(count), True, key=lambda i: ours[i] != theirs[i])
        return equal * hash_tokens // self._block_tokens

    def _end(self, ticket: Ticket) -> int:
        return ticket.reusable_tokens + self._chunks.get(ticket, 0)

    def _blocks(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)
