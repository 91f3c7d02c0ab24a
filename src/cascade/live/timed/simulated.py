"""What a timed server takes from the folder that `cascade simulate` wrote."""

from pathlib import Path

import msgspec

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import read_json
from cascade.sim.step_time import StepTime

FOLDER_VARIABLE = "CASCADE_TIMED_FOLDER"  # tells the engine's process of that folder


class _System(msgspec.Struct, frozen=True):
    step_time: StepTime
    hbm_tokens: int
    window_tokens: int = 0
    state_bytes: int = 0


class Simulated(msgspec.Struct, frozen=True):
    config: Config
    system: _System


def read_simulated(folder: Path) -> Simulated:
    try:
        simulated = read_json(folder / "manifest.json", Simulated)
    except InputError as error:
        raise InputError(f"a timed server needs a folder that `cascade simulate` wrote: {error}") from error
    if simulated.system.window_tokens or simulated.system.state_bytes:
        raise InputError(
            f"the timed executor has layers of full attention only, and {simulated.config.model.name} has others"
        )
    return simulated
