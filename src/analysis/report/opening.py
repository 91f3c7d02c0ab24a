"""The five sentences that open the report."""

import pandas as pd

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report.claims import VERDICTS
from analysis.report.phrases import joined, span
from analysis.report.seeds import CONFIDENCE, with_interval
from analysis.report.style import label

_COUNTED = {
    "holds": "{} holding",
    "partly": "{} holding in direction",
    "fails": "{} failing",
    "depends": "{} depending on the seed or an assumption",
}


def opening(run: RunFolder, claims: pd.DataFrame) -> list[str]:
    """`claims` has the rows of claims.csv."""
    runs = relative_goodput(run.focus(seed=run.seeds), ["point", "model", "seed"])
    runs = runs.assign(violation_pct=100 * runs.violation_rate)
    paper, matched = where(runs, point="paper"), where(runs, point="matched")
    return [
        _goodput(run, paper, claims),
        _violations(run, paper),
        _overload(run, matched),
        _capacity(run),
        _verdicts(claims),
    ]


def _goodput(run: RunFolder, runs: pd.DataFrame, claims: pd.DataFrame) -> str:
    by_model = where(runs, policy=run.policy).groupby("model", sort=False).goodput_ratio
    ratios = joined(f"{with_interval(each, '.2f')}× on {label(model)}" for model, each in by_model)
    seeds = runs.seed.nunique()
    basis = f"means over {seeds} seeds, with {CONFIDENCE:.0%} intervals" if seeds > 1 else "one seed"
    reported = f", where the paper reports up to {where(claims, id='goodput_max').paper.iloc[0]}×"
    return (
        f"On the paper's instance counts, at the {label(run.trace)} trace's own rate, {label(run.policy)}'s goodput "
        f"over FCFS's is {ratios} ({basis}){reported if (run.policy, run.trace) == ('cascade', 'mixed') else ''}."
    )


def _violations(run: RunFolder, runs: pd.DataFrame) -> str:
    model = where(runs, policy="fcfs").groupby("model").violation_rate.mean().idxmax()
    names = {"fcfs_prefetch": "FCFS that merely restores in the background", run.policy: label(run.policy)}
    missed = {
        policy: with_interval(each, ".1f")
        for policy, each in where(runs, model=model).groupby("policy").violation_pct
    }
    others = [
        f"{names[policy]} {missed[policy]}%"
        for policy in reversed(names)
        if policy in missed.keys() - {"fcfs"}
    ]
    return f"On {label(model)}, " + joined([f"FCFS misses {missed['fcfs']}% of SLOs", *others]) + "."


def _overload(run: RunFolder, runs: pd.DataFrame) -> str:
    if runs.shrunk.any():
        return "The matched points, at which every model is overloaded, were not run at full size."
    means = runs.groupby(["policy", "model"]).violation_pct.mean()
    names = {
        "cascade_literal": "Algorithm 1 as printed, without our demotion rule,",
        run.policy: label(run.policy),
    }
    missed = joined(
        f"{names[policy]} misses {span(means[policy], '.1f')}%"
        for policy in reversed(names)
        if policy in means
    )
    rate = run.config["experiment"]["matched_violation_rate"]
    return f"Where each model is loaded until FCFS misses about {rate:.0%}, {missed}."


def _capacity(run: RunFolder) -> str:
    rows = where(run.capacities, trace=run.trace)
    if rows.shrunk.any():
        return "Capacity was not run at full size."
    share = f"{run.config['experiment']['capacity']['attainment']:.0%}"
    rules = {"overall": f"at {share} attainment", "by_length": "by our stricter rule for each length bin"}
    parts = []
    for rule in [name for name in rules if name in set(rows.rule)]:
        qps = where(rows, rule=rule).pivot(index="model", columns="policy", values="qps")
        ours, best = qps[run.policy], qps.drop(columns=run.policy).max(axis="columns")
        over_fcfs, over_best = span(ours / qps.fcfs, ".2f"), span(ours / best, ".2f")
        parts.append(f"{over_fcfs}× FCFS's and {over_best}× the best other policy's {rules[rule]}")
    return f"On one seed, {label(run.policy)}'s capacity is {'; and '.join(parts)}."


def _verdicts(claims: pd.DataFrame) -> str:
    verdicts = where(claims, study="cascade").verdict
    counts = verdicts.value_counts()
    parts = joined(
        _COUNTED.get(name, f"{{}} {name}").format(counts[name]) for name in VERDICTS if name in counts
    )
    laar = where(claims, study="laar")
    return (
        f"We score the Cascade paper's {len(verdicts)} claims as {parts}; the {len(laar)} claims of "
        f"{laar.title.iloc[0]} are counted apart."
    )
