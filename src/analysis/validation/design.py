"""The schema of conf/validate.yaml, and the runs that it asks for."""

from typing import Literal, NamedTuple

from cascade.config.schema import Count, Fraction, Positive, Section
from cascade.live.server import LiveEngine

Experiment = Literal["low", "high", "throttled", "fleet_low", "fleet_high", "control_low", "control_high"]
BASELINE = "fcfs"


class Slice(Section, frozen=True):
    name: str
    requests: Count
    input_scale: Fraction
    output_scale: Fraction


class Throttled(Section, frozen=True):
    policies: list[str]
    hbm_tokens: Count
    dram_gb: Positive
    nvme_gb_s: Positive


class Trial(NamedTuple):
    experiment: Experiment
    policy: str
    repeat: bool = False

    @property
    def name(self) -> str:
        return f"{self.experiment}-{self.policy}{'-repeat' if self.repeat else ''}"

    @property
    def is_control(self) -> bool:
        return self.experiment.startswith("control")


class Design(Section, frozen=True):
    profile: LiveEngine
    trace: Slice
    policies: list[str]
    low_load: Positive
    high_load: Positive
    throttled: Throttled

    def trials(self) -> list[Trial]:
        """List the runs. The baseline is first and last at each load, so the noise includes the machine's drift."""
        trials = []
        for load in ("low", "high"):
            trials += [Trial(load, policy) for policy in dict.fromkeys([BASELINE, *self.policies])]
            trials.append(Trial(load, BASELINE, repeat=True))
        return trials + [Trial("throttled", policy) for policy in dict.fromkeys(self.throttled.policies)]
