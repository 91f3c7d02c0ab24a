"""The figure `head_start_tails` of head_start.yaml."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure


def draw(rows: pd.DataFrame) -> Figure:
    """`rows` has a row for each simulation, with the grid's keys and the summary."""
    figure, ax = plt.subplots(figsize=(3.4, 2.4), layout="constrained")
    for policy, own in rows.groupby("policy", sort=False):
        means = own.groupby("load.speedup")[["ttft_p99_s", "violation_rate"]].mean()
        ax.plot(means.ttft_p99_s, 100 * (1 - means.violation_rate), marker="o", label=policy)
    ax.set(xscale="log", xlabel="p99 TTFT (s)", ylabel="SLO attainment (%)")
    ax.legend()
    return figure
