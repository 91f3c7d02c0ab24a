"""What the paper leaves out: ablations, Tier-2 waits, sensitivity and seeds."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.lines import Line2D
from scipy import stats

from analysis.pipeline.run_folder import RunFolder, relative_goodput, where
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.phrases import listing, span

_KEYS = ["point", "model"]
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
}
_LINE_STYLES = ("-", "--", ":", "-.")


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
    rows = rows.assign(violation_pct=100 * rows.violation_rate)
    title = f"One mechanism changed at a time, {style.label(run.trace)} trace"
    chart = Chart(
        title, 2, len(run.models), (3.8, 0.2 * rows.variant.nunique() + 0.4), sharex=True, sharey=True
    )
    for ax, panel in chart.panels(rows, "point", "model"):
        look = {"hue": "policy", "palette": style.palette(run.policies), "saturation": 1, "legend": False}
        sns.barplot(panel, x="violation_pct", y="variant", ax=ax, **look)
        for y, value in enumerate(panel.violation_pct):
            ax.annotate(f"{value:.1f}", (value, y), (3, 0), textcoords="offset points", va="center", size=7.5)
        ax.set(xlim=(0, 112), xticks=range(0, 101, 20))
    chart.label_axes(style.VIOLATIONS, "")
    base = changed[_KEYS].merge(whole, on=_KEYS, how="left").violation_rate.to_numpy()
    effects = where(changed.assign(points=100 * (changed.violation_rate - base)), point="matched")
    largest = effects.sort_values("points", ascending=False).drop_duplicates("model").sort_index()
    caption = "At the matched point, the change that costs the most attainment is: " + "; ".join(
        f"{style.label(model)}, {variant.replace('_', ' ')} ({points:+.1f} points)"
        for model, variant, points in zip(largest.model, largest.variant, largest.points, strict=True)
    )
    columns = [*_KEYS, "policy", "variant", "violation_rate", "goodput_tok_s", "cached_share", "ttft_p99_s"]
    return chart.finish(rows[columns], run.source, f"{caption}.")


def tier2_waits(run: RunFolder) -> Chart:
    rows = run.select("sensitivity", variant=_RESERVED_SHARE).rename(columns={"value": "reserved_share"})
    measures = {
        "tier2_ttft_p50_s": "Median Tier-2 TTFT (s)",
        "tier2_ttft_p99_s": "p99 Tier-2 TTFT (s)",
        "violation_pct": style.VIOLATIONS,
    }
    title = f"What Tier-2 requests wait under {style.label(run.policy)}, {style.label(run.trace)} trace"
    chart = Chart(title, 2, len(measures), sharex=True)
    colours = style.model_palette(run.models)
    drawn = rows.assign(violation_pct=100 * rows.violation_rate, share_pct=100 * rows.reserved_share)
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
        *_KEYS,
        "reserved_share",
        "tier2_share",
        "tier2_ttft_p50_s",
        "tier2_ttft_p99_s",
        "violation_rate",
    ]
    return chart.finish(rows[columns], run.source, caption)


def sensitivity(run: RunFolder) -> Chart:
    rows = run.select("sensitivity")
    rows = rows[rows.variant != _RESERVED_SHARE]
    rows = rows.assign(value=rows.value.fillna(rows.guardband), violation_pct=100 * rows.violation_rate)
    keys = list(rows.variant.unique())
    title = f"Sensitivity to our assumptions, {style.label(run.trace)} trace"
    chart = Chart(title, max(len(keys), 1), len(run.models), (3.6, 1.55), sharey="row")
    for axes, key in zip(chart.axes, keys, strict=False):
        for ax, model in zip(axes, run.models, strict=True):
            for line_style, point in zip(_LINE_STYLES, rows.point.unique(), strict=False):
                drawn = len(ax.lines)
                plots.policy_lines(
                    ax, where(rows, variant=key, model=model, point=point), "value", "violation_pct"
                )
                for line in ax.lines[drawn:]:
                    line.set_linestyle(line_style)  # type: ignore[arg-type]
            ax.set(xlabel=_AXES.get(key, key), ylabel="Violations (%)")
        worst_pct = max(where(rows, variant=key).violation_pct.max(), 1)
        axes[0].set_ylim(-0.06 * worst_pct, 1.1 * worst_pct)
    for ax, model in zip(chart.axes[0], run.models, strict=True):
        ax.set_title(style.label(model))
    points = {"Paper's point": Line2D([], [], color="black"), "Matched point": plots.dashed()}
    chart.legend(plots.policy_markers([p for p in run.policies if p in set(rows.policy)]) | points)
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
    )
    columns = [*_KEYS, "policy", "variant", "value", "violation_rate", "goodput_tok_s"]
    return chart.finish(rows[columns], run.source, caption)


def seeds(run: RunFolder) -> Chart:
    rows = relative_goodput(run.select("seeds"), [*_KEYS, "value"]).rename(columns={"value": "seed"})
    rows = rows.assign(violation_pct=100 * rows.violation_rate)
    measures = {"goodput_ratio": style.GOODPUT_RATIO, "violation_pct": style.VIOLATIONS}
    title = f"{rows.seed.nunique()} seeds of the {style.label(run.trace)} trace, with 95% intervals"
    chart = Chart(title, len(measures), 2, (5.6, 2.6))
    for axes, (column, name) in zip(chart.axes, measures.items(), strict=True):
        for ax, (point, panel) in zip(axes, rows.groupby("point", sort=False), strict=True):
            look = {
                "x": panel.model.map(style.label),
                "y": panel[column],
                "hue": panel.policy,
                "legend": False,
            }
            colours = style.palette(run.policies)
            sns.barplot(
                palette=colours, saturation=1, errorbar=_interval, err_kws={"linewidth": 1}, ax=ax, **look
            )
            dots = dict.fromkeys(run.policies, "black")
            sns.stripplot(palette=dots, dodge=True, jitter=False, size=2.5, ax=ax, **look)
            ax.set(title=style.label(point).capitalize(), xlabel="Model", ylabel=name, ylim=(0, None))
    chart.legend(plots.policy_patches(run.policies))
    groups = rows.groupby([*_KEYS, "policy"], sort=False)
    for column in ("goodput_ratio", "violation_rate"):
        rows[f"{column}_mean"] = groups[column].transform("mean")
        rows[f"{column}_ci95"] = groups[column].transform(_half_width)
    studied = where(rows, policy=run.policy, point="paper").drop_duplicates("model")
    ratios = zip(studied.model, studied.goodput_ratio_mean, studied.goodput_ratio_ci95, strict=True)
    caption = (
        f"At the paper's point, {style.label(run.policy)}'s goodput over FCFS's is: "
        f"{', '.join(f'{style.label(model)} {mean:.2f} ± {half:.2f}×' for model, mean, half in ratios)}. The "
        "intervals are Student's, and every seed runs at the first seed's matched point."
    )
    columns = [name for name in rows.columns if name.startswith(("goodput_ratio", "violation_rate"))]
    return chart.finish(rows[[*_KEYS, "policy", "seed", *columns]], run.source, caption)


def _half_width(values: "pd.Series[float]") -> float:
    return float(stats.t.ppf(0.975, values.count() - 1) * values.sem())


def _interval(values: "pd.Series[float]") -> tuple[float, float]:
    return values.mean() - _half_width(values), values.mean() + _half_width(values)
