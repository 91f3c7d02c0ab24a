"""Keeps a step within --max-loras."""

from collections.abc import Iterable

from vllm.v1.request import Request

from cascade.serving.queues import Queues
from cascade.serving.request_state import RequestState


class Loras:
    """The LoRA adapters in use. A request that needs one too many is held out of its queue until one is freed."""

    def __init__(self, queues: Queues, max_loras: int) -> None:
        self._queues = queues
        self._max_loras = max_loras
        self._in_use: set[int] = set()

    def count(self, running: Iterable[Request]) -> None:
        """Before a step, find the adapters of the running requests and the started prefills."""
        residents = (*running, *(state.request for state in self._queues.started))
        in_use = {request.lora_request.lora_int_id for request in residents if request.lora_request}
        if in_use != self._in_use:
            self._queues.release_held()
        self._in_use = in_use

    def allows(self, state: RequestState) -> bool:
        lora = state.request.lora_request
        return not lora or lora.lora_int_id in self._in_use or len(self._in_use) < self._max_loras

    def add(self, state: RequestState) -> None:
        if lora := state.request.lora_request:
            self._in_use.add(lora.lora_int_id)
