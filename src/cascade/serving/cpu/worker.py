"""The released name of the CPU worker, which `--worker-cls` flags may hold."""

from cascade.live.cpu.worker import Worker

__all__ = ["Worker"]
