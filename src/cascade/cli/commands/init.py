"""Lay out the pipeline in a folder. For example: cascade init my_study

It overwrites nothing. Its conf/ is for your own models, GPUs, traces, policies, presets and experiments.
"""

import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

from cascade.config.compose import CONF, compose, output_folder
from cascade.config.folders import STARTER
from cascade.errors import InputError
from cascade.files import atomic

CONFIG = "init"

# They lie beside conf/, in a checkout and in a wheel. pyproject.toml lists them too.
LAYOUT = ("Snakefile", "workflow", "profiles", "examples", "data/measurements", "data/traces/README.md")


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, [each if "=" in each else f"out={each}" for each in overrides])
    if values["out"] is None or len(overrides) > 1:
        raise InputError("name one folder: cascade init DIR")
    out = output_folder(values)
    copies = {source: out / source.relative_to(CONF.parent) for source in _sources()}
    for source, copy in copies.items():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise InputError(
                f"{copy} exists and differs from this release's; move it, or name another folder"
            )
    # These are there to be edited or deleted, so a conf/ that the user already has is left alone.
    if not (out / "conf").exists():
        starters = (file for file in STARTER.rglob("*") if file.is_file())
        copies |= {file: out / "conf" / file.relative_to(STARTER) for file in starters}
    for source, copy in copies.items():
        if not copy.exists():
            with atomic(copy) as scratch:
                shutil.copyfile(source, scratch)
    print(
        f"Laid out the pipeline in {out}. Next:\n\n  cd {shlex.quote(str(out))}\n  snakemake --cores 32 all"
    )
    print(f"\nYour own models, GPUs, traces, policies and experiments go in {out / 'conf'}.")
    if not (find_spec("snakemake") and find_spec("mlflow")):
        print("\nIt needs Snakemake and MLflow: first install this package again, with its [pipeline] extra.")


def _sources() -> list[Path]:
    tops = [CONF.parent / name for name in LAYOUT]
    return [
        file
        for top in tops
        for file in (top, *sorted(top.rglob("*")))
        if file.is_file() and file.suffix not in (".log", ".pyc")
    ]
