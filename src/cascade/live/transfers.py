"""`python -m cascade.live.transfers FOLDER`: time reads from that disk and copies to the device."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import cpuinfo
import msgspec
import torch

from cascade.config.links import Transfers
from cascade.live.launch import uses_gpu

_SIZES_BYTES = [2**power for power in range(16, 29, 2)]
_REPEATS = 5


def measure(folder: str) -> Transfers:
    torch.set_num_threads(1)  # waking a pool would cost more than a small copy
    on_gpu = uses_gpu()
    host = torch.randint(256, (max(_SIZES_BYTES),), dtype=torch.uint8, pin_memory=on_gpu)
    device = host.to("cuda" if on_gpu else "cpu", copy=True)

    def copy(size: int) -> None:
        device[:size].copy_(host[:size], non_blocking=True)
        if on_gpu:
            torch.cuda.synchronize()

    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(host.numpy().data)
        file.flush()
        os.fsync(file.fileno())
        nvme_ms = _medians_ms(
            lambda size: os.preadv(file.fileno(), [host[:size].numpy().data], 0),
            before=lambda: os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED),  # the page cache
        )
    return Transfers(
        device=torch.cuda.get_device_name() if on_gpu else cpuinfo.get_cpu_info().get("brand_raw", "CPU"),
        on_gpu=on_gpu,
        size_bytes=_SIZES_BYTES,
        dram_ms=_medians_ms(copy),
        nvme_ms=nvme_ms,
    )


def _medians_ms(move: Callable[[int], object], before: Callable[[], None] = lambda: None) -> list[float]:
    def once_ms(size: int) -> float:
        before()
        started_s = time.perf_counter()
        move(size)
        return 1e3 * (time.perf_counter() - started_s)

    return [statistics.median(once_ms(size) for _ in range(_REPEATS)) for size in _SIZES_BYTES]


if __name__ == "__main__":
    print(msgspec.json.encode(measure(sys.argv[1])).decode())
