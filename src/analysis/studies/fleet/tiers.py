"""The figure of what each tier of the KV cache adds."""

from analysis.pipeline.run_folder import RunFolder
from analysis.report import chart as plots
from analysis.report import style
from analysis.report.chart import PAGE_IN, Chart
from analysis.studies.fleet import common

_UNCACHED = common.Metric("uncached_share", "Prompt tokens not cached", is_share=True)
_METRICS = (_UNCACHED, common.MEAN_TTFT._replace(is_log=False), common.MISSES, common.GOODPUT)


def draw(run: RunFolder) -> Chart:
    runs = common.fleet_rows(run)
    rows = common.means(runs.assign(uncached_share=1 - runs.cached_share), ["variant", "policy"], _METRICS)
    loads = rows.groupby(["trace", "load", "load_unit"], sort=False)
    panel_in = (PAGE_IN / len(_METRICS), 1.6)
    chart = Chart("What each tier of the KV cache adds", len(loads), len(_METRICS), panel_in, sharey=True)
    for axes, ((trace, load, unit), panel) in zip(chart.axes, loads, strict=True):
        for ax, metric in zip(axes, _METRICS, strict=True):
            common.policy_bars(ax, panel, "variant", metric, horizontal=True)
        axes[0].set_ylabel(f"{style.label(trace)},\n{load:g} {unit}")
    for ax, metric in zip(chart.axes[-1], _METRICS, strict=True):
        ax.set_xlabel(metric.label)
    chart.legend(plots.policy_patches(list(rows.policy.unique())))
    most = runs.nlargest(1, "nvme_gb").iloc[0]
    caption = (
        f"An instance has {most.hbm_tokens / 1e6:.1f} million tokens of HBM, and unless stated {most.dram_gb:g} GB of "
        f"DRAM and {most.nvme_gb:g} GB of NVMe that it alone reads. The router is {most['cluster.router']}. "
        f"{common.setting_note(runs)}"
    )
    return chart.finish(rows, common.source_line(runs), caption)
