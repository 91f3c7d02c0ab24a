"""The times of a timed server's steps, which show whether the machine kept up with the model."""

from pathlib import Path

import msgspec

LOG_VARIABLE = "CASCADE_TIMED_LOG"  # names the file, which has a line of JSON for each step


class StepTimes(msgspec.Struct, frozen=True):
    """Each is on the monotonic clock."""

    submitted_s: float
    start_s: float  # later than that if the step before was still running
    end_s: float
    collected_s: float  # when the engine took the step's tokens


def read_step_times(path: Path, after_s: float) -> list[StepTimes]:
    steps = msgspec.json.Decoder(StepTimes).decode_lines(path.read_bytes())
    return [step for step in steps if step.submitted_s > after_s]
