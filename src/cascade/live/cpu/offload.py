"""Moves KV blocks between the cache and vLLM's DRAM tier, which vLLM does only from a GPU."""

from typing import Any

import torch
from vllm.v1.kv_offload.base import CanonicalKVCaches, OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.shared_offload_region import SharedOffloadRegion
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec

from cascade.errors import InputError


class CopyingWorker(OffloadingWorker):
    """Copies synchronously, so a transfer has ended when the call that submits it returns."""

    def __init__(self, spec: CPUOffloadingSpec, caches: CanonicalKVCaches) -> None:
        if spec.blocks_per_chunk != 1:
            raise InputError("on a CPU, the DRAM tier's block_size must be that of the KV cache")
        self._region = SharedOffloadRegion(
            engine_id=spec.config.engine_id,
            num_chunks=spec.num_chunks,
            rank=0,
            kv_bytes_per_chunk=spec.kv_bytes_per_chunk,
            cpu_page_size=spec.cpu_page_size_per_worker,
        )
        self._cache = [each.tensor.view(torch.int8).view(-1, each.page_size_bytes) for each in caches.tensors]
        self._dram = [self._region.create_next_worker_view(pages.shape[1]) for pages in self._cache]
        self._finished: list[TransferResult] = []

    def submit_store(self, job_id: int, src_spec: Any, dst_spec: Any) -> bool:
        return self._copy(job_id, self._cache, src_spec, self._dram, dst_spec)

    def submit_load(self, job_id: int, src_spec: Any, dst_spec: Any, expedited: bool = False) -> bool:
        return self._copy(job_id, self._dram, src_spec, self._cache, dst_spec)

    def get_finished(self) -> list[TransferResult]:
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids: set[int]) -> None:
        pass

    def shutdown(self) -> None:
        self._dram = []  # the region cannot close while views of it live
        self._region.cleanup()

    def _copy(
        self, job_id: int, sources: list[torch.Tensor], read: Any, targets: list[torch.Tensor], written: Any
    ) -> bool:
        from_ids, to_ids = (torch.tensor(spec.block_ids.tolist()) for spec in (read, written))
        for source, target in zip(sources, targets, strict=True):
            target[to_ids] = source[from_ids]
        self._finished.append(TransferResult(job_id, success=True))
        return True
