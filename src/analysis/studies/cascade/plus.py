"""The jobs that set `cascade_plus` against Cascade, and against baselines that are tuned too."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.pipeline.jobs.job import Job
from analysis.pipeline.jobs.sweeps import Capacities, Run, prober
from cascade.files import read_json, write_json
from cascade.planning import search
from cascade.planning.bound import throughput_bound_qps
from cascade.planning.search import CapacityRule
from cascade.results.slo import class_slos

PUBLISHED, PLUS = "cascade", "cascade_plus"
_OVERLOAD_KEYS = ("goodput_tok_s", "violation_rate", "jain_length", "jain_class", "requests", "completed")


class CompareCapacities(Job, frozen=True):
    """Finds each policy's capacity on one model, trace and seed. One with several runs is scored on its best."""

    stage = "contests"

    policies: dict[str, list[Run]]
    rule: CapacityRule
    overload: float

    def inputs(self) -> list[str]:
        return [file for runs in self.policies.values() for run in runs for file in run.files()]

    def run(self) -> None:
        write_json(Path(self.output), Capacities(rows=list(self._rows())))

    def _rows(self) -> Iterator[dict[str, Any]]:
        published = self.policies[PUBLISHED][0]
        config, (system, trace) = published.config(), published.scenario.load()
        # Derived targets depend on the token budget, and all policies must be held to the same.
        slos = class_slos(config, system, trace)
        probes = {
            name: [prober(run.config(), *run.scenario.load(), slos) for run in runs]
            for name, runs in self.policies.items()
        }
        instances, bound_qps = config.cluster.instances, throughput_bound_qps(config, system, trace)
        reference = search.capacity(probes[PUBLISHED][0], instances, self.rule, shedding=False)
        for name, options in probes.items():
            speedup, probe = (
                self.best(options, instances, reference) if name != PUBLISHED else (reference, options[0])
            )
            summary, winner = probe(instances, speedup or 1.0), self.policies[name][options.index(probe)]
            row = {key: summary[key] for key in ("model", "trace", "policy", "instances", "source")}
            row |= {"seed": config.seed, "entrant": name, "token_budget": winner.config().engine.token_budget}
            row |= {"qps": summary["qps"] if speedup else None, "bound_qps": bound_qps}
            if reference and name in (PUBLISHED, PLUS):
                overloaded = probe(instances, self.overload * reference)
                row |= {f"overload_{key}": overloaded[key] for key in _OVERLOAD_KEYS}
            yield row

    def best(
        self, options: list[search.Probe], instances: int, near: float | None
    ) -> tuple[float | None, search.Probe]:
        """Return the highest capacity of the options as a speedup, and whose it is. The search starts `near`.

        An option that fails just above the best so far costs only one simulation.
        """
        best, winner = None, options[0]
        for probe in options:
            start = best * (1 + self.rule.tolerance) if best else near or 1.0
            if best and not self.rule.met_by(probe(instances, start)):
                continue
            if factor := search.capacity(_scaled(probe, start), instances, self.rule, shedding=False):
                best, winner = start * factor, probe
        return best, winner


class CollectComparisons(Job, frozen=True):
    comparisons: list[str]

    def inputs(self) -> list[str]:
        return self.comparisons

    def run(self) -> None:
        import pandas as pd

        from cascade.results.csvs import write_csv

        rows = [row for file in self.comparisons for row in read_json(Path(file), Capacities).rows]
        write_csv(Path(self.output), pd.DataFrame(rows))


def _scaled(probe: search.Probe, factor: float) -> search.Probe:
    return lambda instances, speedup: probe(instances, factor * speedup)
