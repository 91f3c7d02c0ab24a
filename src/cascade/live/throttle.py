"""vLLM's disk tier behind a slower link, to show on a small model what restores cost on a large one."""

import time
from collections.abc import Iterable
from typing import Any

from vllm.v1.kv_offload.tiering.base import JobResult, TransferJob
from vllm.v1.kv_offload.tiering.fs.manager import FileSystemTierManager


class ThrottledTier(FileSystemTierManager):
    """Queues its reads on one link of `gb_s`, and reports each no sooner than the link could have carried it."""

    def __init__(self, *args: Any, gb_s: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._s_per_block = self._block_size / (gb_s * 1e9)
        self._link_free_s = 0.0
        self._due_s: dict[int, float] = {}
        self._held: list[JobResult] = []

    def submit_load(self, job_metadata: TransferJob) -> None:
        start_s = max(self._link_free_s, time.monotonic())
        self._link_free_s = start_s + len(job_metadata.chunk_ids) * self._s_per_block
        self._due_s[job_metadata.job_id] = self._link_free_s
        super().submit_load(job_metadata)

    def get_finished_jobs(self) -> Iterable[JobResult]:
        now_s = time.monotonic()
        self._due_s = {job: due_s for job, due_s in self._due_s.items() if due_s > now_s}
        results = [*self._held, *super().get_finished_jobs()]
        self._held = [result for result in results if result.job_id in self._due_s]
        return [result for result in results if result.job_id not in self._due_s]

    def drain_jobs(self) -> None:
        time.sleep(max(self._link_free_s - time.monotonic(), 0))
        super().drain_jobs()
