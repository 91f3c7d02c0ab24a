"""Download the public traces and verify their checksums. For example: cascade fetch datasets=[mooncake]"""

import itertools
from pathlib import Path

from cascade.config.compose import checked, compose, output_folder
from cascade.files import sha256
from cascade.traces.catalogue import CATALOGUE, Dataset
from cascade.traces.fetch import fetch

CONFIG = "fetch"


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    folder = output_folder(values)
    for name in checked(values["datasets"], list[str], "datasets"):
        if name in CATALOGUE:
            _set_aside(CATALOGUE[name], folder)
        paths = fetch([name], folder, values["mirror"])
        dataset = CATALOGUE[name]
        files = f"{len(paths)} files in {paths[0].parent}" if dataset.folder else ", ".join(map(str, paths))
        print(f"{name} ({dataset.licence}; {dataset.credit}): {files}")
        if not all(file.sha256 for file in dataset.files):
            print(f"No checksums are known for {name}, so only the form of its files was checked.")


def _set_aside(dataset: Dataset, folder: Path) -> None:
    """A file that fails its checksum may be damaged, or the user's own, so it is kept under another name."""
    for file in dataset.files:
        path = folder / dataset.folder / file.name
        if file.sha256 and path.is_file() and sha256(path) != file.sha256:
            names = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            print(f"{path} differed from the published file, and is now {kept}.")
