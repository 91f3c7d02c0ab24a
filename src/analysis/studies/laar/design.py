"""The schemas of conf/lookups and conf/retries.yaml, and the names of the study's files."""

from typing import Annotated

from msgspec import Meta

from cascade.config.schema import Count, EngineConfig, NonNegative, Positive, Section, Seed
from profiling.accuracy.lookups import Workload

FITTED_FILE, SUMMARY_FILE, LIVE_FOLDER = "laar.json", "summary.json", "live"

Resamples = Annotated[int, Meta(ge=100, le=10**6)]


class Lookups(Section, frozen=True):
    models: Annotated[list[str], Meta(min_length=1)]
    urls: list[str]
    workload: Workload
    in_flight: Count
    python: str
    context_tokens: Count
    flags: list[str]
    engine: EngineConfig
    profile_s: Positive

    def __post_init__(self) -> None:
        if self.urls and len(self.urls) != len(self.models):
            raise ValueError(f"there are {len(self.models)} models and {len(self.urls)} urls")


class OpenLoop(Section, frozen=True):
    loads: Annotated[list[Positive], Meta(min_length=1)]
    policies: Annotated[list[str], Meta(min_length=1)]
    requests: Count
    slo_scale: Positive
    sequences: Count = 1


class Live(Section, frozen=True):
    url: str
    router: str
    requests: Count


class Retries(Section, frozen=True):
    measurements: str
    max_attempts: Annotated[int, Meta(ge=1, le=1000)]
    in_flight: Count
    alpha: NonNegative
    requests: Count
    resamples: Resamples
    seed: Seed
    open_loop: OpenLoop
    live: Live
