"""What the plug-in asks of vLLM's own scheduler, and does to it. No policy is decided here."""

import time
from itertools import filterfalse

from vllm.outputs import RequestError
from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from cascade.serving.chunks import ChunkRules

# A request is in the last two from when its restore lands until vLLM runs it.
_RESTORING = (RequestStatus.WAITING_FOR_REMOTE_KVS, RequestStatus.WAITING, RequestStatus.PREEMPTED)


class VllmAdapter:
    """Keeps waiting requests out of vLLM's sight until a step's plan hands them over.

    The scheduler must have passed `compatibility.check_interface`.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.withheld: set[Request] = set()  # waiting, but in none of vLLM's queues
        self.connector = scheduler.connector
        self.kv_cache_manager = scheduler.kv_cache_manager
        self.blocks: int = scheduler.kv_cache_config.num_blocks - 1  # vLLM keeps one back as its null block
        self.block_tokens: int = scheduler.block_size
        self.hash_block_tokens: int = scheduler.hash_block_size
        self.max_step_tokens: int = scheduler.max_num_scheduled_tokens
        self.slots: int = scheduler.max_num_active_reqs
        self.has_mamba: bool = scheduler.has_mamba_layers
        self._find_hit = scheduler.kv_cache_manager.coordinator.find_longest_cache_hit
        self.chunk_rules = ChunkRules(scheduler)

    def take_waiting(self) -> list[Request]:
        """Empty vLLM's waiting queue, and return its requests, which are withheld from now on."""
        taken = []
        while self._scheduler.waiting:
            taken.append(self._scheduler.waiting.pop_request())
            # After a failed load vLLM would go on reserving blocks for it, and so turn down other loads.
            self._scheduler._inflight_prefills.discard(taken[-1])
            if hasattr(self._scheduler, "_unreserve_parked"):  # from 0.35
                self._scheduler._unreserve_parked(taken[-1])
        self.withheld.update(taken)
        return taken

    def hand_over(self, request: Request) -> None:
        """Put a withheld request at the back of vLLM's waiting queue."""
        self.withheld.remove(request)
        self._scheduler.waiting.add_request(request)

    def refuse(self, request: Request, reason: str) -> None:
        """End a withheld request with HTTP 503. vLLM sends that with the next output, as it does a grammar's error."""
        error = RequestError(code="refused", message=reason, retryable=True)
        self._scheduler.grammar_compile_error_reqs[request.request_id] = error

    def is_prefilled_elsewhere(self, request: Request) -> bool:
        transfer = request.kv_transfer_params
        return (
            self.connector is not None
            and isinstance(transfer, dict)
            and bool(transfer.get("do_remote_prefill"))
        )

    def can_preempt(self, request: Request) -> bool:
        if request.status == RequestStatus.RUNNING:
            freeing = self.connector is not None and self.connector.has_pending_block_frees()
            return not freeing and self._scheduler._request_blocks_can_be_freed(request)
        return request in self.withheld

    def preempt(self, request: Request) -> None:
        """Free the blocks of a running request, and withhold it. `can_preempt` must have allowed it."""
        scheduler = self._scheduler
        scheduler.running.remove(request)
        scheduler._preempt_request(request, time.monotonic(), scheduler.requires_kv_delivery)
        scheduler.waiting.remove_request(request)
        self.withheld.add(request)

    def is_ready(self, request: Request) -> bool:
        """Return False while its grammar compiles, its KV loads, or output from before a preemption is due.

        Asking also makes vLLM notice that a restore has landed, and update the request's status.
        """
        stale = request.num_stale_output_tokens and not request.drop_stale_output
        return self._scheduler._handle_blocked_waiting_request(request) and not stale

    def in_prefill(self, request: Request) -> bool:
        """Return whether a request that was dispatched has yet to end its prefill."""
        # From 0.35, vLLM does not count a request among its prefills until its restore has landed.
        counted = request in self._scheduler._inflight_prefills
        return counted or request in self.withheld or request.status in _RESTORING

    def running_but(self, others: set[Request]) -> list[Request]:
        """Return the running requests without `others`, which must all be running."""
        running: list[Request] = self._scheduler.running
        # Prefills are nearly always the newest, and `list.remove` would compare them with all the rest.
        older = len(running) - len(others)
        if set(running[older:]) == others:
            return running[:older]
        return list(filterfalse(others.__contains__, running))

    def finishing(self) -> list[Request]:
        """Return the running requests whose last token is in flight. They keep their slots, but get no token."""
        if not self._scheduler.scheduler_config.async_scheduling:
            return []
        return [
            request
            for request in self._scheduler.running
            if request.num_computed_tokens + 2 - request.num_output_placeholders
            >= request.num_prompt_tokens + request.max_tokens
            and request.num_output_placeholders
        ]

    def hbm_hit_tokens(self, request: Request) -> int:
        if not self.kv_cache_manager.prefix_cache_lookup_enabled(request):
            return 0
        # The manager's own lookup would also wrap the blocks, and might report them as events.
        tokens: int = self._find_hit(request.block_hashes, request.num_tokens - 1)[1]
        return tokens

    def cached_blocks(self, request: Request) -> list[KVCacheBlock]:
        """Return the blocks that a prompt would find which went on from all of this request's tokens."""
        if not self.kv_cache_manager.prefix_cache_lookup_enabled(request):
            return []
        groups = self._find_hit(request.block_hashes, request.num_tokens)[0]
        return [block for group in groups for block in group]

    def pin(self, blocks: list[KVCacheBlock]) -> None:
        self.kv_cache_manager.block_pool.touch(blocks)

    def unpin(self, blocks: list[KVCacheBlock]) -> None:
        """The tail goes first, so that what stays cached is a prefix."""
        self.kv_cache_manager.block_pool.free_blocks(reversed(blocks))

    def free_tokens(self) -> int:
        blocks: int = self.kv_cache_manager.block_pool.get_num_free_blocks()
        return blocks * self.block_tokens // len(self._scheduler.kv_cache_config.kv_cache_groups or [None])

    def remaining_blocks(self, request: Request) -> int:
        """Return how many more blocks the request needs to hold all its known tokens."""
        blocks: int = self._scheduler._request_remaining_blocks(request)
        return blocks

    def paused_streams(self) -> int:
        """Return how many requests keep a slot while they wait for more streamed input."""
        requests: int = self._scheduler.num_waiting_for_streaming_input
        return requests
