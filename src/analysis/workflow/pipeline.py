"""From Snakemake's `--config run=NAME hydra="KEY=VALUE ..."` to the pipeline's jobs."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.outputs import EXTENDED_FIGURES, FLEET_FIGURES, PLUS_FIGURE, PUBLIC_TRACES_FIGURE
from analysis.pipeline.paths import RESULTS, STORE
from analysis.pipeline.store import Store
from analysis.studies.cascade.design import Design
from analysis.workflow.experiment_files import own_files, papers_files
from analysis.workflow.inferred import plan_inferred
from analysis.workflow.league import plan_league
from analysis.workflow.lookups import LookupJobs
from analysis.workflow.planner import check_has_rate
from analysis.workflow.settings import Settings, is_for_run
from analysis.workflow.study import Folders, Study
from analysis.workflow.validation import TimedValidation, Validation
from cascade.config.compose import checked
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, digest, write_json, write_text
from cascade.resolve import resolve, to_config

DEFAULT_RUN = "default"
_SNAKEMAKE_KEYS = ("run", "hydra", "fetch")
_EXTENDED = ("main", "capacity", "sensitivity", "beyond", *FLEET_FIGURES)  # what `extended` widens


class Pipeline:
    """All that the Snakefile needs to know of one run."""

    def __init__(self, snakemake_config: Mapping[str, Any]) -> None:
        for key in snakemake_config:
            if key not in _SNAKEMAKE_KEYS:
                raise InputError(f'--config takes run=NAME and hydra="KEY=VALUE ...", but not {key!r}')
        self.name = str(snakemake_config.get("run", DEFAULT_RUN))
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", self.name):
            raise InputError(f"run={self.name}: start with a letter or digit, and add only those or _ . -")
        self.folder = RESULTS / self.name
        self.figures = Path("paper_figures") if self.name == DEFAULT_RUN else self.folder / "figures"
        self.overrides = _split(str(snakemake_config.get("hydra") or ""))
        self.values = resolve("pipeline", self.overrides)

        config = to_config(self.values)
        check_has_rate(config)
        store, usual = Store(), dict(self.values["experiment"])
        if "grid" in usual:
            raise InputError(
                "experiment= chooses the paper's sizes; a file with a grid goes in conf/experiments"
            )
        changes = usual.pop("extended", {})
        wider = OmegaConf.to_object(OmegaConf.merge(usual, changes))
        folders: Folders = {}

        def study(experiment: Any, folder: Path) -> Study:
            design = checked(experiment, Design, "experiment")
            values = self.values | {"experiment": self.values["experiment"] | experiment}
            return Study(store, Settings(self.overrides, config, design), design, values, folder)

        self.study = study(usual, self.folder)
        has_fleet = self.study.design.fleet.enabled and is_for_run("experiment.fleet", self.overrides, config)
        files = {
            name: file for name, file in papers_files().items() if has_fleet or name not in FLEET_FIGURES
        }
        self.study.add_papers(files, folders)
        self.extended = study(wider, self.folder / "extended")
        self.extended.add_papers({name: files[name] for name in _EXTENDED if name in files}, folders)
        self.own_experiments = own_files(self.study.design.files)
        self.study.add_own(self.own_experiments)
        self.study.finish(self.figures)
        self.extended.finish(
            self.extended.folder / "figures", [*EXTENDED_FIGURES, PLUS_FIGURE, *FLEET_FIGURES]
        )

        rule = self.study.design.capacity
        self.validation = Validation(self.values["validate"], self.folder / "validation", rule)
        self.timed_validation = TimedValidation(
            self.values["validate_timed"], self.folder / "validation_timed", rule
        )
        self.lookups = LookupJobs(self.values, self.folder)
        self.inferred = plan_inferred(self.values, self.overrides, store)
        self.league = plan_league(self.values, self.overrides, store, rule)
        self.jobs: dict[str, Job] = store.jobs | self.validation.jobs | self.lookups.jobs
        self.jobs |= self.timed_validation.jobs
        self.has_public_traces = PUBLIC_TRACES_FIGURE in self.study.figures

    def inputs(self, output: str) -> list[str]:
        return list(dict.fromkeys(self.jobs[output].inputs()))

    def job_file(self, output: str) -> str:
        """Return the path of the job that writes `output`. Snakemake reruns a job when this path changes."""
        # An output in the store is named after all that decides it, and several runs may share it.
        key = digest(output) if Path(output).is_relative_to(STORE) else self.jobs[output].key()
        return str(STORE / "jobs" / f"{key}.json")

    def prepare(self) -> None:
        """Write what the jobs read, once Snakemake has found work to do."""
        for output, job in self.jobs.items():
            if not Path(self.job_file(output)).exists():
                write_json(Path(self.job_file(output)), job)
        for study in (self.study, self.extended):
            text = yaml.safe_dump({"format_version": FORMAT_VERSION} | study.values, sort_keys=False)
            write_text(study.folder / "config.yaml", text)


def _split(overrides: str) -> list[str]:
    try:
        return shlex.split(overrides)
    except ValueError as error:
        raise InputError(f"cannot read hydra={overrides!r}: {error}") from error
