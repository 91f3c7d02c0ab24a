"""Download the public traces and verify their checksums. For example: cascade fetch datasets=[mooncake]"""

from cascade.config.compose import checked, compose, output_folder
from cascade.traces.catalogue import CATALOGUE
from cascade.traces.fetch import fetch

CONFIG = "fetch"


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    folder = output_folder(values)
    for name in checked(values["datasets"], list[str], "datasets"):
        paths = fetch([name], folder, values["mirror"])
        dataset = CATALOGUE[name]
        files = f"{len(paths)} files in {paths[0].parent}" if dataset.folder else ", ".join(map(str, paths))
        print(f"{name} ({dataset.licence}; {dataset.credit}): {files}")
        if not all(file.sha256 for file in dataset.files):
            print(f"No checksums are known for {name}, so only the form of its files was checked.")
