"""The links between memory tiers, as profiles and scheduler.json describe them."""

import msgspec

from cascade.config.schema import NonNegative, Positive, Section


class Link(Section, frozen=True):
    latency_ms: NonNegative
    gb_s: Positive


class Transfers(msgspec.Struct, frozen=True, kw_only=True):
    """The median time of a transfer over each link, for each of `size_bytes`."""

    device: str
    on_gpu: bool
    size_bytes: list[int]
    dram_ms: list[float]  # to the device
    nvme_ms: list[float]  # to DRAM
