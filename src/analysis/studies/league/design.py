"""The study's settings, as conf/league.yaml gives them."""

from typing import Annotated, Any

from msgspec import Meta

from cascade.config.schema import Count, Router, Section

REFERENCE, OURS = "fcfs_prefetch", "cascade_plus"  # every league has these two


class Design(Section, frozen=True):
    policies: list[str]
    files: list[str]
    token_budgets: Annotated[list[Count], Meta(min_length=1)]
    routers: Annotated[list[Router], Meta(min_length=1)]
    full_grid: bool
    ablations: dict[str, dict[str, Any]]  # each has keys of a policy
    # A setting is a list of overrides. An empty one leaves it out.
    tuning: dict[str, list[str]]
    held_out: dict[str, list[str]]
