"""The schema of conf/validate_timed.yaml, and the servers and runs that it asks for."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from analysis.validation.design import BASELINE, Experiment, Slice, Trial
from cascade.config.schema import Count, Positive, Section, Seed


class Fleet(Section, frozen=True):
    policy: str
    instances: Annotated[int, Meta(ge=2, le=10_000)]
    router: str
    envoy: str
    # It should read no loads. Then no route hangs on a millisecond, and two runs agree as a lone server's do.
    control_router: str | None = None

    def router_of(self, trial: Trial) -> str:
        return self.control_router if trial.is_control and self.control_router else self.router


class Deployment(NamedTuple):
    """A server, or a fleet, with the runs that it serves one after the other."""

    name: str
    instances: int
    trials: list[Trial]


class TimedDesign(Section, frozen=True):
    model: str
    hardware: str
    trace: Slice
    seed: Seed
    policies: list[str]
    low_load: Positive
    high_load: Positive
    fleet: Fleet
    slowdown: Positive
    servers_at_once: Count
    python: str

    def __post_init__(self) -> None:
        if self.servers_at_once < self.fleet.instances:
            raise ValueError("servers_at_once must be at least fleet.instances")

    def deployments(self) -> list[Deployment]:
        def lone(name: str, policy: str, repeat: bool = False) -> Deployment:
            return Deployment(name, 1, [Trial("low", policy, repeat), Trial("high", policy, repeat)])

        def control(name: str, repeat: bool) -> Deployment:
            policy = self.fleet.policy
            trials = [Trial("control_low", policy, repeat), Trial("control_high", policy, repeat)]
            return Deployment(name, self.fleet.instances, trials)

        # The fleet's runs take half as long, so it has time for its own repeats.
        loads: list[Experiment] = ["fleet_low", "fleet_high"]
        fleet = [Trial(load, self.fleet.policy, repeat) for repeat in (False, True) for load in loads]
        return [
            *(lone(policy, policy) for policy in dict.fromkeys([BASELINE, *self.policies])),
            lone(f"{BASELINE}-repeat", BASELINE, repeat=True),
            Deployment("fleet", self.fleet.instances, fleet),
            *(
                [control("control", False), control("control-repeat", True)]
                if self.fleet.control_router
                else []
            ),
        ]

    def trials(self) -> list[Trial]:
        return [trial for deployment in self.deployments() for trial in deployment.trials]
