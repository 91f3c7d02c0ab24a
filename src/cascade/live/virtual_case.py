"""The cases and results of runs on the virtual clock.

They pass as JSON between the simulator's Python and vLLM's, since no one environment satisfies both.
"""

from msgspec import Struct

from cascade.live.launch import PRIVATE_ENVIRONMENT
from cascade.serving.settings import PluginSettings

Batch = dict[int, int]  # tokens by request number


class Server(Struct, frozen=True, kw_only=True):
    settings: PluginSettings | None  # None for stock vLLM
    hbm_tokens: int
    token_budget: int
    max_seqs: int
    base_ms: float
    per_token_ms: float
    async_scheduling: bool = False
    prefix_caching: bool = True
    # For each of vLLM's equal groups of layers, its sliding window in tokens, or 0 for full attention.
    windows: tuple[int, ...] = (0,)


class Arrival(Struct, frozen=True):
    arrival_s: float
    class_name: str
    input_tokens: int
    output_tokens: int
    block_ids: list[int]
    tenant: str | None = None
    session_id: str | None = None


class Case(Struct, frozen=True):
    server: Server
    requests: list[Arrival]
    record_batches: bool = True


class Run(Struct):
    batches: list[Batch]
    first_token_s: list[float]  # these two are 0 for a request that was refused
    finish_s: list[float]
    kv_cache_usage: list[float] = []  # once each batch has been scheduled
    preemptions: int = 0  # as vLLM counts them
    recalls: int = 0  # the plug-in's victims that were dispatched but had no chunk yet, which vLLM never saw


class Runs(Struct, frozen=True):
    vllm_version: str
    runs: list[Run]


def offline_environment() -> dict[str, str]:
    """Return the environment variables for a process that imports vLLM only for its scheduler."""
    return PRIVATE_ENVIRONMENT | {
        "VLLM_TARGET_DEVICE": "empty",  # from 0.34 the CPU platform insists on kernels, which this never runs
        "HF_HUB_OFFLINE": "1",
    }
