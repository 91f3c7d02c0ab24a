"""What the paper leaves out: ablations, Tier-2 waits, sensitivity and seeds."""

import numpy as np
import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, span
from analysis.report.seeds import CONFIDENCE, half_width, mean_over_seeds, with_interval
from analysis.studies.cascade.figures.common import SETTING, Settings, comparable, source_line

_RESERVED_SHARE = "policy.reserved_share"
_AXES = {
    "policy.guardband": "Guardband γ (×)",
    "policy.estimate_noise": "Estimate error (σ of log)",
    "memory.nvme_gb_s": "NVMe speed (GB/s)",
    "memory.dram_gb_s": "DRAM speed (GB/s)",
    "memory.dram_gb": "DRAM pool (GB)",
    "memory.nvme_gb": "NVMe pool (GB)",
    "engine.token_budget": "Token budget (tokens)",
    "hardware.step_overhead_ms": "Step overhead (ms)",
    "hardware.calibration": "Calibration",
    "engine.async_scheduling": "Async scheduling",
}


def ablation(run: RunFolder) -> Chart:
    whole = run.focus(policy=run.policy)
    others = run.focus(policy=[policy for policy in run.policies if policy != run.policy])
    changed = run.select("ablation")
    rows = pd.concat(
        [
            whole.assign(variant=style.label(run.policy)),
            changed.assign(
                variant="with " + changed.variant.str.replace("_", " ").str.replace("tier2", "Tier-2")
            ),
            others.assign(variant=others.policy.map(style.label)),
        ]
    )
    # A quick run has a shortened trace's ablations beside the whole trace's main runs.
    rows = rows[rows.groupby(SETTING).shrunk.transform("nunique") == 1]
    rows, settings = rows.assign(violation_pct=100 * rows.violation_rate), Settings(rows)
    title = f"One mechanism changed at a time, {style.label(run.trace)} trace"
    chart = settings.chart(title, 1, 0.14 * rows.variant.nunique() + 0.4, sharex=True, sharey=True)
    for ax, panel in settings.panels(chart.axes[0], rows):
        look = {"hue": "policy", "palette": style.palette(run.policies), "saturation": 1, "legend": False}
        sns.barplot(panel, x="violation_pct", y="variant", ax=ax, **look)
        for y, value in enumerate(panel.violation_pct):
            ax.annotate(
                f"{value:.1f}",
                (value, y),
                (3, 0),
                textcoords="offset points",
                va="center",
                size=style.SMALL_PT,
            )
        ax.set(xlim=(0, 120), xticks=range(0, 101, 50))
    chart.label_axes(style.VIOLATIONS, "")
    base = changed[SETTING].merge(whole, on=SETTING, how="left").violation_rate.to_numpy()
    effects = where(changed.assign(points=100 * (changed.violation_rate - base)), point="matched")
    largest = effects.sort_values("points", ascending=False).drop_duplicates("model").sort_index()
    caption = "At the matched point, the change that costs the most attainment is: " + "; ".join(
        f"{style.label(model)}, {variant.replace('_', ' ')} ({points:+.1f} points)"
        for model, variant, points in zip(largest.model, largest.variant, largest.points, strict=True)
    )
    columns = [*SETTING, "policy", "variant", "violation_rate", "goodput_tok_s", "cached_share", "ttft_p99_s"]
    return chart.finish(rows[columns], source_line(rows), f"{caption}.{settings.note}")


def tier2_waits(run: RunFolder) -> Chart:
    rows = run.select("sensitivity", variant=_RESERVED_SHARE, seed=run.seeds)
    rows = mean_over_seeds(rows, [*SETTING, "value"]).rename(columns={"value": "reserved_share"})
    measures = {
        "tier2_ttft_p50_s": "Median Tier-2 TTFT (s)",
        "tier2_ttft_p99_s": "p99 Tier-2 TTFT (s)",
        "violation_pct": style.VIOLATIONS,
    }
    title = f"What Tier-2 requests wait under {style.label(run.policy)}, {style.label(run.trace)} trace"
    drawn = rows.assign(violation_pct=100 * rows.violation_rate, share_pct=100 * rows.reserved_share)
    chart = Chart(title, max(drawn.point.nunique(), 1), len(measures), (2.4, 1.6), sharex=True)
    colours = style.model_palette(run.models)
    for axes, (point, panel) in zip(chart.axes, drawn.groupby("point", sort=False), strict=False):
        for ax, (column, name) in zip(axes, measures.items(), strict=True):
            sns.lineplot(
                panel, x="share_pct", y=column, hue="model", palette=colours, marker="o", legend=False, ax=ax
            )
            ax.set(title=style.label(point).capitalize(), xlabel="Reserved share (%)", ylabel=name)
            if column == "violation_pct":
                ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
            elif panel[column].notna().any():
                plots.log_axis(ax, "y")
                decades = np.log10(panel[column])
                ax.set_ylim(10 ** np.floor(decades.min()), 10 ** np.floor(decades.max() + 1))
    chart.legend(plots.patches(colours))
    default = run.focus(policy=run.policy, point="matched")
    caption = (
        f"At the matched point and the default share, {span(default.tier2_share, '.1%')} of requests end in Tier "
        f"2. Their p99 TTFT is: {listing(default, 'model', 'tier2_ttft_p99_s', ',.1f', ' s')}."
    )
    columns = [
        *SETTING,
        "reserved_share",
        "seeds",
        "tier2_share",
        "tier2_ttft_p50_s",
        "tier2_ttft_p99_s",
        "violation_rate",
    ]
    return chart.finish(rows[columns], source_line(rows), caption)


def sensitivity(run: RunFolder) -> Chart:
    rows = run.select("sensitivity", seed=run.seeds)
    rows = mean_over_seeds(
        rows[rows.variant != _RESERVED_SHARE], [*SETTING, "policy", "variant", "value", "setting"]
    )
    rows = comparable(rows, [*SETTING, "variant"])
    fitted = rows.guardband.where(rows.variant == "policy.guardband")  # its default is no fixed number
    rows = rows.assign(value=rows.value.fillna(fitted), violation_pct=100 * rows.violation_rate)
    keys, settings = list(rows.variant.unique()), Settings(rows)
    title = f"Sensitivity to our assumptions, {style.label(run.trace)} trace"
    chart = settings.chart(title, max(len(keys), 1), 0.88, sharey="row")
    for axes, key in zip(chart.axes, keys, strict=False):
        varied = where(rows, variant=key)
        for ax, panel in settings.panels(axes, varied):
            plots.policy_lines(
                ax, panel, "value" if varied.value.notna().all() else "setting", "violation_pct"
            )
            ax.set(xlabel=_AXES.get(key, key), ylabel="Missed (%)")
            ax.xaxis.labelpad = 1
        worst_pct = max(varied.violation_pct.max(), 1)
        axes[0].set_ylim(-0.08 * worst_pct, 1.1 * worst_pct)
    chart.legend(plots.policy_markers([p for p in run.policies if p in set(rows.policy)]))
    nvme = where(rows, variant="memory.nvme_gb_s", point="paper", model=run.model).sort_values("value")
    nvme = nvme.assign(speed=nvme.value.map("at {:g} GB/s".format))
    caption = (
        "One setting changes at a time, and the operating points stay where the defaults put them."
        + "".join(
            f" By NVMe speed, on {style.label(run.model)} at the paper's point, {style.label(policy)} misses: "
            f"{listing(where(nvme, policy=policy), 'speed', 'violation_rate', '.1%')}."
            for policy in nvme.policy.unique()
            if policy in ("fcfs", run.policy)
        )
        + settings.note
    )
    columns = [*SETTING, "policy", "variant", "value", "setting", "seeds", "violation_rate", "goodput_tok_s"]
    return chart.finish(rows[columns], source_line(rows), caption)


def seeds(run: RunFolder) -> Chart:
    rows = run.select("seeds")
    rows = relative_goodput(rows.assign(seed=rows.value.astype(int)), [*SETTING, "seed"])
    settings = Settings(rows)
    drawn = rows.assign(
        ratio=rows.goodput_ratio.where(rows.policy != "fcfs"), violation_pct=100 * rows.violation_rate
    )
    measures = {"ratio": style.GOODPUT_RATIO, "violation_pct": style.VIOLATIONS}
    title = (
        f"{rows.seed.nunique()} seeds of the {style.label(run.trace)} trace, with {CONFIDENCE:.0%} intervals"
    )
    chart = settings.chart(title, len(measures), 1.5, sharey="row")
    bars = {"hue": "policy", "palette": style.palette(run.policies), "saturation": 1, "legend": False}
    for axes, (column, name) in zip(chart.axes, measures.items(), strict=True):
        for ax, panel in settings.panels(axes, drawn):
            sns.barplot(
                panel, x="policy", y=column, errorbar=_interval, err_kws={"linewidth": 0.8}, ax=ax, **bars
            )
            sns.stripplot(panel, x="policy", y=column, color="black", jitter=False, size=2.2, ax=ax)
            ax.set(xlabel="", ylabel=name, xticks=[])
            if column == "ratio":
                plots.reference_line(ax, 1)
        axes[0].set_ylim(0, None)
    chart.legend(plots.policy_patches(run.policies))
    groups = rows.groupby([*SETTING, "policy"], sort=False)
    for column in ("goodput_ratio", "violation_rate"):
        rows[f"{column}_mean"] = groups[column].transform("mean")
        rows[f"{column}_ci95"] = groups[column].transform(half_width)
    ratios = where(rows, policy=run.policy, point="paper").groupby("model", sort=False).goodput_ratio
    means = ", ".join(f"{style.label(model)} {with_interval(each, '.2f')}×" for model, each in ratios)
    caption = (
        f"At the paper's point, {style.label(run.policy)}'s goodput over FCFS's is: {means}. A dot is a seed, and the "
        f"intervals are Student's. Each seed has its own matched point.{settings.note}"
    )
    columns = [name for name in rows.columns if name.startswith(("goodput_ratio", "violation_rate"))]
    source = source_line(rows.assign(seeds=groups.seed.transform("size")))
    return chart.finish(rows[[*SETTING, "policy", "seed", *columns]], source, caption)


def _interval(values: "pd.Series[float]") -> tuple[float, float]:
    return values.mean() - half_width(values), values.mean() + half_width(values)
