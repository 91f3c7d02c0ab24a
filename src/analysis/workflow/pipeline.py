"""From Snakemake's `--config run=NAME hydra="KEY=VALUE ..."` to the pipeline's jobs."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from omegaconf import OmegaConf

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.paths import RESULTS, STORE
from analysis.pipeline.store import Store
from analysis.studies.cascade.design import Experiment, Study
from analysis.studies.cascade.experiments import plan_study
from analysis.workflow.lookups import LookupJobs
from analysis.workflow.validation import Validation
from cascade.config.compose import checked, key_of, policies_named, policy_named, suggestion
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, digest, write_json, write_text
from cascade.planning.search import check_open_loop
from cascade.resolve import resolve, to_config
from cascade.traces.workloads import PUBLIC, WORKLOADS, is_available

DEFAULT_RUN = "default"
_SNAKEMAKE_KEYS = ("run", "hydra", "fetch")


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

        store, experiment = Store(), dict(self.values["experiment"])
        wider = experiment.pop("extended")
        study = self._study(experiment)
        extended = study._replace(
            experiment=_experiment(OmegaConf.to_object(OmegaConf.merge(experiment, wider)))
        )
        plan_study(store, study, self.folder)
        plan_study(store, extended, self.folder / "extended")
        rule = study.experiment.capacity
        self.validation = Validation(self.values["validate"], self.folder / "validation", rule)
        self.lookups = LookupJobs(self.values, self.folder)
        self.jobs: dict[str, Job] = store.jobs | self.validation.jobs | self.lookups.jobs
        self.has_public_traces = any(trace.name in PUBLIC for trace in study.traces)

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
        for folder in (self.folder, self.folder / "extended"):
            write_text(
                folder / "config.yaml", OmegaConf.to_yaml({"format_version": FORMAT_VERSION} | self.values)
            )

    def _study(self, experiment_values: dict[str, Any]) -> Study:
        experiment, config = _experiment(experiment_values), to_config(self.values)
        check_open_loop(config)
        keys = set(map(key_of, self.overrides))

        def listed(group: str, own_file: str, names: list[str]) -> list[str]:
            """Naming one model or trace narrows the study to it, unless the list is given too."""
            is_own = own_file in keys or f"{group}.name" in keys  # a file or a label stands for one only
            narrowed = is_own or (group in keys and f"experiment.{group}s" not in keys)
            return [] if narrowed else list(dict.fromkeys(names))

        models = [] if config.hardware.profile else listed("model", "model.config", experiment.models)
        others = [override for override in self.overrides if key_of(override) != "model"]
        configs = [to_config(resolve("pipeline", [*others, f"model={name}"])) for name in models]
        configs = configs or [config]
        names = listed("trace", "trace.path", experiment.traces)
        for name in names:
            if name not in WORKLOADS + PUBLIC:
                raise InputError(f"experiment.traces has no {name!r}{suggestion(name, WORKLOADS + PUBLIC)}")
        traces = [msgspec.structs.replace(config.trace, name=name) for name in names if is_available(name)]
        return Study(
            experiment,
            configs,
            focus_model=config.model if config.model in [c.model for c in configs] else configs[0].model,
            traces=list(dict.fromkeys([*traces, config.trace])),
            policies=policies_named(["fcfs", *experiment.policies, config.policy.name], config.policy),
            built_in=policy_named,
        )


def _experiment(values: object) -> Experiment:
    return checked(values, Experiment, "experiment")


def _split(overrides: str) -> list[str]:
    try:
        return shlex.split(overrides)
    except ValueError as error:
        raise InputError(f"cannot read hydra={overrides!r}: {error}") from error
