"""Typed schemas of the settings. The defaults and meanings of the policy's keys are here, and the rest in conf/."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from cascade.config.checkpoint import Checkpoint, WeightDtype

# The upper bounds are far past any real value. They also keep out infinity, and the lower ones NaN.
Count = Annotated[int, Meta(ge=1, le=10**9)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]
Fraction = Annotated[float, Meta(gt=0, le=1)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class PaperSetting(Section, frozen=True):
    """What the Cascade paper gives for a model."""

    instances: Count
    tensor_parallel: Count
    ttft_slo_s: dict[str, Positive]
    tpot_slo_s: Positive


class ModelConfig(Section, frozen=True):
    name: str
    config: str | None
    tensor_parallel: Count
    layers: Count
    hidden_size: Count
    intermediate_size: Count
    heads: Count
    kv_heads: Count
    head_dim: Count
    vocab_size: Count
    context_tokens: Count
    paper: PaperSetting | None
    expert_parallel: bool = False
    checkpoint: Checkpoint = Checkpoint()  # read from `config`


class HardwareConfig(Section, frozen=True):
    name: str
    weight_dtype: Literal[WeightDtype, "auto"]  # `to_config` replaces "auto" with the checkpoint's
    kv_cache_dtype: Literal["fp8", "bfloat16", "float32", "auto"]
    gpu_memory_gb: Positive
    gpu_memory_utilization: Fraction
    step_overhead_ms: NonNegative
    request_overhead_ms: NonNegative
    # Step times come from NVIDIA's kernel data for this system and vLLM version...
    system: str | None = None
    vllm_version: str | None = None
    # ...or, without a system, from a line.
    base_ms: NonNegative = 0.0
    per_token_ms: NonNegative = 0.0
    # A profile's file replaces both.
    profile: str | None = None
    calibration: str = "none"
    reserved_gb: NonNegative | Literal["auto"] = 4.2

    @property
    def gpu(self) -> str | None:
        """The GPU whose kernel data `system` selects, such as "h100" for "h100_sxm", whatever `name` says."""
        return self.system and self.system.removesuffix("_sxm").removesuffix("_server")


TimeUnit = Literal["days", "s", "ms", "us", "ns"]
DecimalMark = Literal["point", "comma"]
History = Literal["included", "added"]


class TraceColumns(Section, frozen=True):
    """A file's column for each role. None finds it by its name, and "" reads none."""

    time: Annotated[str, Meta(min_length=1)] | None = None
    input_tokens: Annotated[str, Meta(min_length=1)] | None = None
    output_tokens: Annotated[str, Meta(min_length=1)] | None = None
    class_name: str | None = msgspec.field(default=None, name="class")
    prefix_ids: str | None = None
    session: str | None = None
    delay: str | None = None
    tenant: str | None = None


class TraceConfig(Section, frozen=True):
    name: str
    path: str | None
    block_tokens: Count | None
    heavy_recipe: Literal["table", "text"]
    fraction: Fraction
    requests: Count | None = None
    input_scale: Fraction = 1.0
    output_scale: Fraction = 1.0
    columns: TraceColumns = TraceColumns()
    time_unit: TimeUnit | None = None
    time_format: str | None = None
    decimal_mark: DecimalMark | None = None
    # Of trace=synthetic.
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    length_range: Fraction = 1.0
    shared_prefix_tokens: Annotated[int, Meta(ge=0)] = 0
    prefix_groups: Count = 1
    # A stored config that lacks this key is from a release that read no turns, delays or tenants.
    sessions: bool = False
    history: History | None = None
    cached_tokens: History | None = None


class Switches(Section, frozen=True, kw_only=True):
    """A switch for each mechanism of a policy. With all of them off, it is stock vLLM.

    This is their one declaration: the `policy.*` keys, the plug-in and the compiled engine follow it.
    """

    overtake: bool = False  # a more urgent request goes ahead of a started prefill, which keeps its blocks
    demote_on_arrival: bool = False  # a request that arrives with no budget goes to Tier 2
    demote_expired: bool = False  # so does one whose budget runs out later
    promote: bool = False  # a Tier-2 request whose budget turns positive returns to Tier 1
    max_reviews: Count = 128  # a step asks this many again, in turn; asking all takes quadratic time
    reserved_share: Share = 0.0  # of tokens and slots, kept for Tier 2 while it has work
    background_restore: bool = False  # restores do not stall the step
    stage_on_arrival: bool = False  # a background restore starts its NVMe hop on arrival, not at dispatch
    bound_restore: bool = False  # restore only what the budget affords (Eq. 7), and recompute the rest
    tier2_restores: bool = False  # lift that bound for Tier 2, to which it gives nothing
    preempt_by_budget: bool = False  # evict the prefill with the largest budget, not the newest resident
    spill: bool = False  # a victim's blocks go to DRAM if its budget allows
    max_token_budget: Annotated[int, Meta(ge=0, le=2**20)] = 0  # a step may grow to this many tokens...
    tpot_share: Positive = 1.0  # ...while its decodes' mean TPOT is within this share of the tightest target
    gather_share: Share = 0.0  # prefills wait up to this share of the tightest TTFT target, to share a step
    tier2_headroom: Share = 0.0  # beyond its reserve, Tier 2 leaves this share of slots and HBM free
    route_by_load: bool = False  # the cache-aware router weighs slots and HBM in use above hits
    route_cache_first: bool = False  # the router `cache_first` takes the place of the cache-aware one
    correct_estimates: bool = False  # estimates come from the step times, and γ follows their observed error
    pace_by_slack: bool = False  # a step takes the best size that its decodes' real slack allows
    head_start: NonNegative = 0.0  # in deadline order, a request moves up by this many times its estimate
    long_share: Positive = 0.7  # a prefill is not paced if that would take this share of its TTFT target...
    max_tpot_miss_share: Share = 0.0  # ...unless this share of recent prompt tokens missed their TPOT
    keep_s: NonNegative = 0.0  # a prompt stays in HBM this long for each TTFT target that it takes to compute
    pin_kept: bool = False  # a request that does not fit beside kept blocks waits, and does not evict them
    tenant_queues: bool = False  # a tenant's requests wait in order of arrival, and only its first competes


Param = bool | int | float | str
Order = Literal["arrival", "deadline", "length", "budget"]


class PolicyConfig(Switches, frozen=True, kw_only=True):
    name: str  # a label for the results
    order: Order = "arrival"  # of the waiting queue: arrival, deadline, length or budget
    path: str | None = None  # a Python file whose rules replace this policy's: see docs/own-policy.md
    params: dict[str, Param | list[Param]] = {}  # values for the names in that file's class Params
    checksum: str | None = None  # of the file at `path`, so that an edit to it outdates stored results
    guardband: Positive | None = None  # γ, in place of the fitted one
    estimate_noise: Annotated[float, Meta(ge=0, le=10)] = 0.0  # σ of a log-normal error in each estimate

    def __hash__(self) -> int:
        """`params` is a dict, which would keep a config out of sets."""
        return hash((self.name, self.path))


Router = Literal[
    "cache_aware",
    "prefill_load",
    "round_robin",
    "random",
    "least_requests",
    "session",
    "llm_d",
    "dynamo",
    "sglang",
    "cache_first",
]


class ClusterConfig(Section, frozen=True):
    instances: Annotated[int, Meta(ge=1, le=10_000)]
    router: Router
    ties: Literal["in_turn", "first"] = "first"  # as in results that were stored without this key
    signal_delay_s: NonNegative | None = None
    prefix_index: Literal["exact", "approximate", "none"] | None = None
    prefill_instances: Annotated[int, Meta(ge=0, le=10_000)] = 0
    prefill_tensor_parallel: Count | None = None
    prefill_token_budget: Annotated[int, Meta(ge=1, le=2**20)] | None = None
    prefill_max_seqs: Count | None = None
    prefill_min_tokens: Annotated[int, Meta(ge=0, le=10**9)] = 16
    kv_link_gb_s: Positive = 50.0
    kv_link_latency_ms: NonNegative = 1.0


class EngineConfig(Section, frozen=True):
    token_budget: Annotated[int, Meta(ge=1, le=2**20)]
    max_seqs: Count
    async_scheduling: bool = False
    prefix_caching: bool = True
    cudagraph_tokens: Annotated[int, Meta(ge=0, le=2**20)] = 512

    @property
    def slots(self) -> int:
        """Resident sequences at most: each decode needs a token of every step's budget."""
        return min(self.max_seqs, self.token_budget)


class MemoryConfig(Section, frozen=True):
    hbm_tokens: Annotated[int, Meta(ge=16, le=10**15)] | None
    dram_gb: NonNegative
    nvme_gb: NonNegative
    dram_gb_s: Positive
    nvme_gb_s: Positive
    dram_latency_ms: NonNegative
    nvme_latency_ms: NonNegative
    pools: Literal["shared", "local"] = "shared"
    timed_writes: bool = False


class SloConfig(Section, frozen=True):
    ttft_s: Positive | dict[str | int, Positive] | None  # for all classes, or by class
    tpot_s: Positive | dict[str | int, Positive] | None
    ttft_scale: Positive
    tpot_scale: Positive

    def __post_init__(self) -> None:
        for key in ("ttft_s", "tpot_s"):
            if isinstance(by_class := getattr(self, key), dict):  # Hydra reads the class 1 as a number
                msgspec.structs.force_setattr(self, key, {str(name): s for name, s in by_class.items()})


class LoadConfig(Section, frozen=True):
    speedup: Positive
    concurrency: Count | None = None
    rate_rps: Positive | None = None
    burstiness: Positive = 1.0
    turns: Literal["recorded", "after_reply"] | None = None
    max_idle_s: NonNegative | None = None
    duration_s: Positive | None = None
    warmup_s: NonNegative = 0.0

    def __post_init__(self) -> None:
        if self.duration_s and self.warmup_s >= self.duration_s:
            raise ValueError("load.warmup_s is a part of load.duration_s, so it must be shorter")
        if self.burstiness != 1 and not self.rate_rps:
            raise ValueError("load.burstiness shapes the gaps of load.rate_rps, which is not set")
        if self.speedup != 1 and self.ignores_times:
            raise ValueError("a closed loop has no times for load.speedup to divide; raise load.concurrency")

    @property
    def needs_times(self) -> bool:
        """Whether requests are sent at the trace's own times."""
        return self.concurrency is None and self.rate_rps is None

    @property
    def ignores_times(self) -> bool:
        """Whether only the replies decide when requests are sent."""
        return self.concurrency is not None and self.rate_rps is None


class FitConfig(Section, frozen=True):
    seed: Seed
    coverage: Fraction
    utilization: Annotated[float, Meta(ge=1e-9, le=1)]  # times are divided by it


class Config(Section, frozen=True):
    """Everything that decides one simulation."""

    model: ModelConfig
    hardware: HardwareConfig
    trace: TraceConfig
    policy: PolicyConfig
    cluster: ClusterConfig
    engine: EngineConfig
    memory: MemoryConfig
    slo: SloConfig
    load: LoadConfig
    fit: FitConfig
    seed: Seed
    preset: Literal["paper", "vllm"] = "paper"

    @property
    def most_tokens(self) -> int:
        """The most tokens that a step can hold, since a policy may let it grow past the engine's budget."""
        return max(self.engine.token_budget, self.policy.max_token_budget)

    @property
    def served_engine(self) -> EngineConfig:
        """The limits that vLLM is started with, and so reserves memory for."""
        return replace(self.engine, token_budget=self.most_tokens, max_seqs=self.engine.slots)

    def prefiller(self) -> Self:
        """The settings of a cluster whose instances are like this one's prefillers."""
        changes = {key: getattr(self.cluster, own) for own, key in PREFILLER_KEYS.items()}
        return self.changed(
            {key: value for key, value in changes.items() if value} | {"cluster.prefill_instances": 0}
        )

    def changed(self, changes: Mapping[str, object]) -> Self:
        """A copy with other values under keys such as "seed" or "cluster.instances". They are not checked."""
        config = self
        for key, value in changes.items():
            section, _, name = key.partition(".")
            new = replace(getattr(config, section), **{name: value}) if name else value
            config = replace(config, **{section: new})
        return config


# The keys of `cluster` that a prefiller has in place of a decoder's.
PREFILLER_KEYS = {
    "prefill_tensor_parallel": "model.tensor_parallel",
    "prefill_token_budget": "engine.token_budget",
    "prefill_max_seqs": "engine.max_seqs",
}
# For `Config.changed`: one engine by itself, as a lone vLLM server is.
LONE_INSTANCE = {
    "cluster.instances": 1,
    "cluster.prefill_instances": 0,
    "memory.dram_gb": 0.0,
    "memory.nvme_gb": 0.0,
    "model.paper": None,
}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
