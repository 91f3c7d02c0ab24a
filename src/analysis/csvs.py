"""CSV files that are the same from run to run."""

from pathlib import Path

import pandas as pd

from cascade.files import write_text


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    write_text(path, frame.to_csv(index=False, float_format="%.9g", lineterminator="\n"))
