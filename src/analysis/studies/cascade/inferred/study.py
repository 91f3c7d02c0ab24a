"""Probes, fits and chooses on FCFS, and only then runs the other policies."""

import msgspec
from msgspec.structs import replace

from analysis.studies.cascade.inferred.cluster import PaperCluster
from analysis.studies.cascade.inferred.design import Design
from analysis.studies.cascade.inferred.search import Fit, choose, fit, is_good
from cascade.config.schema import PolicyConfig
from cascade.files import FORMAT_VERSION


class Probe(msgspec.Struct):
    label: str
    model: str
    violation_rate: float  # of FCFS


class Inference(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    source: str
    design: Design
    probes: list[Probe]
    chosen: str | None  # the unknown that makes the `inferred` point, if any fits
    fits: list[Fit]  # of every fitted unknown on the first seed, and of the chosen one on all seeds
    cross_check: Fit | None


def infer(
    design: Design,
    by_seed: list[list[PaperCluster]],
    other: PaperCluster | None,
    policies: list[PolicyConfig],
) -> Inference:
    first, unknowns = by_seed[0], design.unknowns
    probes = [probe for cluster in first for probe in _probes(design, cluster)]
    found = {
        name: [fit(cluster, name, unknowns[name], design) for cluster in first] for name in design.fitted
    }
    chosen, cross_check = choose(found), None
    fits = [each for models in found.values() for each in models]
    to_predict = [
        pair for models in found.values() if is_good(models) for pair in zip(first, models, strict=True)
    ]
    if chosen:
        # The paper has one trace, whose FCFS figures we know. Each seed stands for it, so each has its own fit.
        for clusters in by_seed[1:]:
            for cluster, near in zip(clusters, found[chosen], strict=True):
                fits.append(fit(cluster, chosen, unknowns[chosen], design, near.value))
                to_predict.append((cluster, fits[-1]))
        if other and design.cross_check:
            unknown = replace(unknowns[chosen], given=unknowns[chosen].given | design.cross_check.given)
            cross_check = fit(other, chosen, unknown, design, found[chosen][0].value)

    for cluster, each in to_predict:
        values = unknowns[each.unknown].at(each.value)
        each.measures |= {policy.name: cluster.measures(values, policy) for policy in policies}
    return Inference(
        source=first[0].source,
        design=design,
        probes=probes,
        chosen=chosen,
        fits=fits,
        cross_check=cross_check,
    )


def _probes(design: Design, cluster: PaperCluster) -> list[Probe]:
    limits = {each.label: each.at(cluster.number(each.key, each.limit)) for each in design.unknowns.values()}
    return [
        Probe(label, cluster.model, cluster.violation_rate(values))
        for label, values in (design.probes | limits).items()
    ]
