"""CSV files that are the same from run to run, carry a version, and keep names as text."""

from pathlib import Path

import pandas as pd

from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, check_version, write_text

_NAME_COLUMNS = ("model", "trace", "policy", "class", "variant", "setting", "swept", "point")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    # A spreadsheet would run a cell that starts like a formula.
    frame = _with_names(frame, r"^(?=[-+=@'])", "'").assign(format_version=FORMAT_VERSION)
    write_text(path, frame.to_csv(index=False, float_format="%.9g", lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    """Only an empty cell is missing, so a class may be called NA."""
    try:
        frame = pd.read_csv(
            path, dtype=dict.fromkeys(_NAME_COLUMNS, str), keep_default_na=False, na_values=[""]
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    if "format_version" in frame:
        check_version(path, frame.pop("format_version").max())
    return _with_names(frame, "^'", "")


def _with_names(frame: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    return frame.replace(dict.fromkeys(_NAME_COLUMNS, pattern), replacement, regex=True)
