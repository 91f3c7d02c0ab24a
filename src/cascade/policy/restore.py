"""How much of a cached prefix to bring back from DRAM and NVMe (Eq. 6 and 7)."""

import math
from typing import NamedTuple

from cascade.policy.budget import remaining_budget_s
from cascade.policy.own import ask
from cascade.policy.request import Request
from cascade.policy.switches import Policy
from cascade.policy.tiers import TIER_2


class Path(NamedTuple):
    """One link, or several in a row."""

    latency_s: float  # Σ δ, and any wait behind earlier transfers
    s_per_byte: float  # Σ 1 / bandwidth


def link(latency_ms: float, gb_s: float) -> Path:
    return Path(latency_ms / 1e3, 1e-9 / gb_s)


def in_series(first: Path, second: Path) -> Path:
    return Path(first.latency_s + second.latency_s, first.s_per_byte + second.s_per_byte)


def transfer_s(path: Path, size_bytes: float) -> float:
    """How long it takes to move this many bytes along the path (Eq. 6)."""
    return path.latency_s + size_bytes * path.s_per_byte


def restorable_bytes(path: Path, budget_s: float) -> float:
    """The most that can be moved along the path within the budget (Eq. 7)."""
    return max(budget_s - path.latency_s, 0.0) / path.s_per_byte


def restore_budget_s(policy: Policy, request: Request, now_s: float) -> float:
    """The time that a restore may take. A resumed decode has no TTFT left to protect."""
    if request.generated_tokens:
        return math.inf
    budget_s = remaining_budget_s(request.latest_start_s, now_s)
    if policy.own.restore:
        return ask(policy.own, policy.own.restore, request, budget_s)
    if not policy.bound_restore or (policy.tier2_restores and request.tier == TIER_2):
        return math.inf
    return budget_s


def plan_restore(
    budget_s: float, block_bytes: float, dram_blocks: int, nvme_blocks: int, dram: Path, nvme: Path
) -> tuple[int, int]:
    """Spend one budget along the prefix: first its blocks in DRAM, then those that only NVMe holds.

    Returns how many to take from each. The rest are recomputed.
    """
    affordable = restorable_bytes(dram, budget_s) / block_bytes
    if affordable < dram_blocks:
        return int(affordable), 0
    left_s = budget_s - dram_blocks * block_bytes * dram.s_per_byte
    affordable = restorable_bytes(in_series(nvme, dram), left_s) / block_bytes
    return dram_blocks, int(min(affordable, nvme_blocks))


def spills(policy: Policy, budget_s: float, size_bytes: float, dram: Path) -> bool:
    """A victim's KV goes to DRAM only if its budget covers the way there and back."""
    return policy.spill and 2 * transfer_s(dram, size_bytes) <= budget_s
