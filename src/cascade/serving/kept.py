"""Cached blocks that the plug-in pins.

Those that a policy keeps for a later turn are pinned until that expires, or the room is needed. A dispatched
request's prefix hit is pinned until vLLM takes the request, or those that it serves first could evict it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cascade.serving.heap import Heap
from cascade.serving.request_state import RequestState

if TYPE_CHECKING:
    from vllm.v1.core.kv_cache_utils import KVCacheBlock

    from cascade.serving.adapter import VllmAdapter

MAX_PREFIXES = 10_000  # HBM alone is no bound, since any number of requests can pin the same blocks


@dataclass(eq=False, slots=True)
class _Prefix:
    number: int  # of its request
    blocks: "list[KVCacheBlock]"


class Kept:
    def __init__(self, vllm: "VllmAdapter") -> None:
        self._vllm = vllm
        self._prefixes: dict[int, _Prefix] = {}
        self._by_expiry = Heap[_Prefix]()

    def __bool__(self) -> bool:
        return bool(self._by_expiry)

    def keep(self, state: RequestState, until_s: float) -> None:
        if blocks := self._vllm.cached_blocks(state.request):
            self._by_expiry.push(self.pin(state, blocks), until_s)
            if len(self._by_expiry) > MAX_PREFIXES:
                self.release_first()

    def pin(self, state: RequestState, blocks: "list[KVCacheBlock]") -> _Prefix:
        """Pin these until `release`, in place of any that the request had."""
        self._vllm.pin(blocks)
        self.release(state)
        prefix = self._prefixes[state.number] = _Prefix(state.number, blocks)
        return prefix

    def dispatch(self, state: RequestState) -> None:
        """What was kept for the request is now its own, and no longer gives way."""
        if prefix := self._prefixes.get(state.number):
            self._by_expiry.discard(prefix)

    def release(self, state: RequestState) -> None:
        if prefix := self._prefixes.get(state.number):
            self._release(prefix)

    def release_first(self) -> bool:
        """Release the one that would expire first. Return False if there is none."""
        if prefix := self._by_expiry.top():
            self._release(prefix)
        return prefix is not None

    def release_expired(self, now_s: float) -> None:
        while self._by_expiry and self._by_expiry.top_key() <= now_s:
            self.release_first()

    def release_all(self) -> None:
        for prefix in list(self._prefixes.values()):
            self._release(prefix)

    def _release(self, prefix: _Prefix) -> None:
        del self._prefixes[prefix.number]
        self._by_expiry.discard(prefix)
        self._vllm.unpin(prefix.blocks)
