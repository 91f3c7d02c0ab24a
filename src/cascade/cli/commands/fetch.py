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
        print(f"{name} ({CATALOGUE[name].licence}; {CATALOGUE[name].credit}): {', '.join(map(str, paths))}")
