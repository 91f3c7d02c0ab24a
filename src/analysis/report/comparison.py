"""The figure of `cascade compare`."""

import pandas as pd
import seaborn as sns

from analysis.pipeline.run_folder import source_of
from analysis.report import style
from analysis.report.chart import Chart
from analysis.report.markup import cell_text

_PANELS = {
    "goodput_tok_s": "Goodput (tokens/s)",
    "violation_pct": style.VIOLATIONS,
    "jain_length": "Jain's index, lengths",
    "ttft_p99_s": "p99 TTFT (s)",
    "session_mean_s": "Mean session (s)",  # only where there are sessions
}


def draw_comparison(summaries: pd.DataFrame) -> Chart:
    first = summaries.iloc[0]
    size = f"{first.instances} instances"
    if "prefill_instances" in first:
        size = f"{first.prefill_instances} prefillers and {first.instances} decoders"
    title = f"{style.label(first.model)} on {size}, {style.label(first.trace)} trace"
    rows = summaries.assign(violation_pct=100 * summaries.violation_rate)
    panels = {column: axis_label for column, axis_label in _PANELS.items() if column in rows}
    rows = rows[["policy", *panels]].astype(dict.fromkeys(panels, float))
    chart = Chart(title, 1, len(panels), (1.75, 0.5 + 0.16 * len(rows)), sharey=True)
    names, colours = rows.policy.map(style.label), style.palette(rows.policy)
    for ax, (column, axis_label) in zip(chart.axes[0], panels.items(), strict=True):
        sns.barplot(
            x=rows[column], y=names, hue=rows.policy, palette=colours, saturation=1, legend=False, ax=ax
        )
        for y, value in zip(names[rows[column].notna()], rows[column].dropna(), strict=True):
            ax.annotate(cell_text(value), (value, y), (3, 0), textcoords="offset points", va="center")
        ax.set(xlabel=axis_label, ylabel="", xlim=(0, 1.4 * ax.get_xlim()[1]))
        ax.locator_params(axis="x", nbins=3)
    return chart.finish(rows, source_of(summaries), "")
