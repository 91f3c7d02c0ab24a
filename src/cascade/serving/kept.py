"""Cached blocks that a policy keeps for a later turn. They are pinned until that expires, or the room is needed."""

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
        if blocks := self._vllm.pin(state.request):
            prefix = self._prefixes[state.number] = _Prefix(state.number, blocks)
            self._by_expiry.push(prefix, until_s)
            if len(self._by_expiry) > MAX_PREFIXES:
                self.release_first()

    def dispatch(self, state: RequestState) -> None:
        """Make its kept blocks the request's own. They stay pinned until `release`, since vLLM has yet to take them."""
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
