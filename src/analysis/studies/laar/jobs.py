"""The jobs of workflow/rules/ttca.smk."""

from pathlib import Path

from analysis.pipeline.jobs.job import Job, LiveJob
from analysis.studies.laar.design import FITTED_FILE, LIVE_FOLDER, Lookups, Retries
from cascade.config.schema import Config, PolicyConfig
from cascade.files import FORMAT_VERSION, write_json
from cascade.live.server import LiveEngine, ServerConfig


class MeasureModel(LiveJob, frozen=True):
    """Asks one model every query, and saves its answers as they come.

    Snakemake deletes a failed job's output, so the output is only a mark beside the answers.
    """

    lookups: Lookups
    index: int

    def run(self) -> None:
        from cascade.live.client import Endpoint
        from profiling.accuracy.measure import measure

        lookups, model = self.lookups, self.lookups.models[self.index]
        started = ServerConfig(lookups.python, model, lookups.context_tokens, lookups.flags)
        server = (
            Endpoint(lookups.urls[self.index], model)
            if lookups.urls
            else LiveEngine(started, lookups.engine, lookups.profile_s)
        )
        measure(server, lookups.workload, lookups.in_flight, Path(self.output).parent)
        Path(self.output).touch()


class FitLaar(Job, frozen=True):
    def run(self) -> None:
        from profiling.accuracy.fit import fit_laar
        from profiling.accuracy.outcomes import read_measurements

        write_json(Path(self.output), fit_laar(read_measurements(Path(self.output).parent)))


class RecordRetries(LiveJob, frozen=True):
    design: Retries

    def run(self) -> None:
        from analysis.studies.laar.live import record

        record(self.design, Path(self.output).parent)


class ReplayRetries(Job, frozen=True):
    design: Retries
    base: Config
    policies: list[PolicyConfig]

    def run(self) -> None:
        from analysis.studies.laar import experiments, live
        from analysis.studies.laar.fleet import load_fleet
        from analysis.studies.laar.results import TABLES
        from cascade.results.csvs import write_csv

        measurements, out = Path(self.design.measurements), Path(self.output).parent
        fleet = load_fleet(measurements, self.base)
        write_json(out / FITTED_FILE, fleet.fitted)
        tables = (
            experiments.single_shot(fleet),
            *experiments.closed_loop(fleet, self.design),
            experiments.open_loop(fleet, self.design, self.policies),
        )
        for name, table in zip(TABLES, tables, strict=True):
            write_csv(out / f"{name}.csv", table)
        recorded = measurements / LIVE_FOLDER
        summary = {
            "format_version": FORMAT_VERSION,
            "source": fleet.fitted.source,
            "in_flight": self.design.in_flight,
            "requests": self.design.requests,
            "max_attempts": self.design.max_attempts,
            "live_check": live.check(fleet, recorded) if (recorded / live.RUN_FILE).exists() else None,
        }
        write_json(Path(self.output), summary)
