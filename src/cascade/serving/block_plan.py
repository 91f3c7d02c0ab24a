"""Fits a step's plan into the free KV blocks, preempting where it must.

Should these sums fall short, as they can with draft tokens, vLLM preempts by its own rule.
They can also be too high, so vLLM is the judge of a request that has the instance to itself.
"""

from bisect import bisect_left
from itertools import islice

from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.request import Request, RequestStatus

from cascade.policy.tiers import TIER_1
from cascade.serving.adapter import VllmAdapter
from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState


class BlockPlan:
    """Counts the blocks that a step will take. It shares its lists and `chunks` with the step's plan."""

    def __init__(
        self,
        vllm: VllmAdapter,
        queues: Queues,
        decodes: list[Request],
        finishing: list[Request],
        chunks: dict[RequestState, int],
    ) -> None:
        self.preempted = False
        self._vllm = vllm
        self._queues = queues
        self._free_blocks = vllm.kv_cache_manager.block_pool.get_num_free_blocks
        self._block_tokens = vllm.block_tokens
        self._decodes = decodes
        self._counted_decode_blocks: int | None = None
        self._finishing = finishing
        self._chunks = chunks  # as planned so far
        self._hit: list[KVCacheBlock] = []  # of the latest lookup, if any of it could be evicted
        self._evictable_blocks = 0  # among those

    def fit_decodes(self) -> None:
        """Preempt until every decode that is left has a block for its next token."""
        while self._free_blocks() < len(self._decodes) and self._free_blocks() < self._decode_blocks():
            if self._queues.kept.release_first():
                continue
            decoding = [self._queues.states[request] for request in (*self._decodes, *self._finishing)]
            if not self._preempt_one([*decoding, *self._queues.started]):
                return

    def fit_chunk(self, state: RequestState, tokens: int) -> bool:
        """Preempt until a started prefill can take `tokens` more. Return False if it cannot, or was the victim."""
        # A request takes a block at most for each of its tokens.
        if self._free_blocks() >= self._vllm.max_step_tokens:
            return True
        while self._spare_blocks() + self._later_blocks(state, tokens) < 0:
            if self._queues.kept.release_first():
                continue
            if self._is_alone(state):
                return True
            if state in self._chunks or not self._preempt_one(self._idle_prefills()):
                return False
            if state not in self._queues.started:
                return False
        return True

    def fit_prompt(self, state: RequestState) -> int | None:
        """Promise a waiting request the blocks of its whole prompt, and return its prefix hit in tokens.

        It may preempt prefills that can better afford to wait. It returns None if the prompt does not fit.
        """
        while True:
            state.hbm_hit_tokens, state.owed_blocks = self._look_up(state.request)
            if self._is_ample(state.owed_blocks):
                return state.hbm_hit_tokens
            short = state.owed_blocks - self._spare_blocks()
            waits_for_kept = self._queues.policy.pin_kept and self._queues.residents
            if short > 0 and not waits_for_kept and self._queues.kept.release_first():
                continue
            if short <= 0 or self._is_alone(state):
                return state.hbm_hit_tokens
            # Only on a first admission, or two prefills could evict each other for ever.
            if state.tier != TIER_1 or state.preemptions:
                return None
            rank = self._queues.victim_rank
            victims = [other for other in self._idle_prefills() if rank(other) > rank(state)]
            held = sum(self._blocks(victim.request.num_tokens) for victim in victims)
            if short > held or not self._preempt_one(victims):
                return None

    def pin_hit(self, state: RequestState) -> None:
        """Pin the prefix hit of a request that `fit_prompt` has just found room for."""
        if self._hit:
            self._queues.kept.pin(state, self._hit)
            state.owed_blocks -= self._evictable_blocks

    def free_tokens(self) -> int:
        """Return what is free once the decodes have taken their blocks."""
        return max(self._vllm.free_tokens() - self._decode_blocks() * self._block_tokens, 0)

    def spare_share(self) -> float:
        """Return the share of all blocks that is neither in use nor promised."""
        return self._spare_blocks() / self._vllm.blocks

    def _preempt_one(self, residents: list[RequestState]) -> bool:
        able = [state for state in residents if self._vllm.can_preempt(state.request)]
        if not able:
            return False
        victim = max(able, key=lambda state: (self._queues.victim_rank(state), state.dispatch_number))
        if victim.request in self._finishing:
            self._finishing.remove(victim.request)
        elif victim not in self._queues.started:
            self._decodes.remove(victim.request)
            self._counted_decode_blocks = None
            self._queues.set_load(self._decodes)
        self._preempt(victim)
        return True

    def _preempt(self, victim: RequestState) -> None:
        tokens_in_flight = min(victim.request.num_output_placeholders, 1)
        if victim.request.status == RequestStatus.RUNNING:
            phase = "decode" if victim.generated_tokens else "prefill"
            self._vllm.preempt(victim.request)
        else:  # it has had no chunk yet, so it loses only its place
            phase = "dispatched"
            victim.preemptions += 1
        self._queues.metrics.preemptions.labels(phase).inc()
        self._queues.requeue(victim, self._vllm.hbm_hit_tokens(victim.request), tokens_in_flight)
        self.preempted = True

    def _idle_prefills(self) -> list[RequestState]:
        return [state for state in self._queues.started if state not in self._chunks]

    def _is_alone(self, state: RequestState) -> bool:
        return not (self._decodes or self._finishing) and self._queues.started in ([], [state])

    def _is_ample(self, blocks: int) -> bool:
        """Return True if `blocks` are surely spare. This is quick, since it asks vLLM about no request."""
        for state in self._queues.started:
            blocks += state.owed_blocks
        return bool(blocks + len(self._decodes) <= self._free_blocks())

    def _spare_blocks(self) -> int:
        """Count the free blocks, less those that the decodes and the started prefills have yet to take."""
        owed_blocks = sum(
            self._vllm.remaining_blocks(state.request)
            if state.request.num_computed_tokens
            else state.owed_blocks
            for state in self._queues.started
        )
        free_blocks: int = self._free_blocks()
        return free_blocks - self._decode_blocks() - owed_blocks

    def _later_blocks(self, growing: RequestState, tokens: int) -> int:
        """Count the blocks that started prefills will take only after this step, if `growing` gets `tokens` more."""
        return sum(
            self._blocks(state.request.num_tokens)
            - self._blocks(self._end(state) + tokens * (state is growing))
            for state in self._queues.started
        )

    def _decode_blocks(self) -> int:
        if self._counted_decode_blocks is None:
            size = self._block_tokens
            self._counted_decode_blocks = [each.num_computed_tokens % size for each in self._decodes].count(0)
        return self._counted_decode_blocks

    def _look_up(self, request: Request) -> tuple[int, int]:
        """Return its prefix hit once the chunks planned so far have run, and the free blocks that it needs."""
        manager = self._vllm.kv_cache_manager
        blocks, hit_tokens, *_ = manager.get_computed_blocks(request)
        in_use = sum([block.ref_cnt > 0 for group in blocks.blocks for block in group])
        self._hit = []
        if len(blocks.blocks) == 1 and in_use < len(blocks.blocks[0]):
            self._hit = list(blocks.blocks[0][: self._surviving(blocks.blocks[0])])
            hit_tokens = min(hit_tokens, len(self._hit) * self._block_tokens)
        # A Mamba layer cannot start from a state that the same step computes.
        if self._chunks and not self._vllm.has_mamba and manager.prefix_cache_lookup_enabled(request):
            known = min(hit_tokens // self._block_tokens, in_use)
            for other in self._chunks:
                if self._shares_more(request, other.request, known):
                    shared = self._shared_blocks(request, other)
                    hit_tokens, in_use = max(hit_tokens, shared * self._block_tokens), max(in_use, shared)
        self._evictable_blocks = max(len(self._hit) - in_use, 0)
        return hit_tokens, self._vllm.remaining_blocks(request) - in_use

    def _surviving(self, blocks: list[KVCacheBlock]) -> int:
        """Count the first of these that stay cached once the decodes and the planned chunks have taken theirs."""
        taken = self._decode_blocks() + sum(
            self._blocks(self._end(state)) - self._blocks(state.reusable_tokens) for state in self._chunks
        )
        free = self._vllm.kv_cache_manager.block_pool.free_block_queue.iter_blocks_after(None)
        evicted = {block.block_id for block in islice(free, taken)}
        return next((i for i, block in enumerate(blocks) if block.block_id in evicted), len(blocks))

    def _shares_more(self, request: Request, other: Request, blocks: int) -> bool:
        """Return False if the two prompts part within their first `blocks` and one more. This is quick."""
        index = blocks * self._block_tokens // self._vllm.hash_block_tokens
        return bool(request.block_hashes[index : index + 1] == other.block_hashes[index : index + 1])

    def _shared_blocks(self, request: Request, other: RequestState) -> int:
        """Count the request's first blocks that `other` will have computed by the end of its chunk."""
        hash_tokens = self._vllm.hash_block_tokens
        ours, theirs = request.block_hashes, other.request.block_hashes
        count = min(min(self._end(other), request.num_tokens - 1) // hash_tokens, len(ours), len(theirs))
        # Each hash covers all before it, so two lists that differ once differ from there on.
        equal = bisect_left(range(count), True, key=lambda i: ours[i] != theirs[i])
        return equal * hash_tokens // self._block_tokens

    def _end(self, state: RequestState) -> int:
        return state.reusable_tokens + self._chunks.get(state, 0)

    def _blocks(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)
