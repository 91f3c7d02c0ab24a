"""What passes between this project's environment and Vidur's."""

import msgspec

from cascade.sim.step_time import StepTime

Times = list[tuple[float, float]]  # by request, of its first and its last token


class Case(msgspec.Struct, frozen=True):
    step_time: StepTime
    token_budget: int
    max_seqs: int
    arrivals: list[tuple[float, int, int]]  # time, input tokens and output tokens
