"""The usual kinds of chart, and a user's own plotting file."""

import itertools
from pathlib import Path

import pandas as pd
import pytest

from analysis.pipeline.experiment import Figure
from analysis.report import kinds, own_figure
from cascade.errors import InputError
from support.runs import ROOT

ROWS = pd.DataFrame(
    {"policy": policy, "load.speedup": speedup, "memory.dram_gb": dram_gb, "seed": seed}
    | {"qps": 10 * speedup + seed, "violation_rate": speedup / 10 + seed / 50, "ttft_p99_s": dram_gb}
    for policy, speedup, dram_gb, seed in itertools.product(
        ["fcfs", "mine", "yours"], [2, 1], [5, 50], [0, 1]
    )
).assign(
    **dict.fromkeys(("experiment", "point", "model", "trace", "variant", "setting"), ""),
    swept="load.speedup memory.dram_gb",
    goodput_ratio=float("nan"),
    source="Simulated on a synthetic trace; step times assumed",
)


def draw(**keys):
    return kinds.draw("a", Figure(**{"y": "violation_rate"} | keys), ROWS)


def test_a_line_through_a_result_joins_the_means_over_seeds():
    chart = draw(kind="line", x="qps", column="memory.dram_gb")
    lines = [each.lines[0] for each in chart.axes[0][1].containers]
    assert chart.axes[0][1].get_title() == "memory.dram_gb = 50"
    assert lines[0].get_xydata().ravel().tolist() == pytest.approx([10.5, 0.11, 20.5, 0.21])
    assert len({line.get_color() for line in lines}) == 3
    assert chart.data.violation_rate_ci95.tolist() == pytest.approx([12.706 * 0.01] * 12, rel=1e-4)


def test_bars_points_and_a_heat_map_show_the_same_means():
    bars = draw(kind="bar", x="load.speedup", row="memory.dram_gb").axes[0][0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx([0.21, 0.11] * 3)
    assert len(draw(kind="scatter", x="ttft_p99_s").data) == 12
    heat = draw(kind="heatmap", x="load.speedup", y="memory.dram_gb", hue="violation_rate", column="policy")
    assert [text.get_text() for text in heat.axes[0][0].texts] == ["21.0%", "11.0%"] * 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"x": "load.speedup"}, "would mix rows that differ in memory.dram_gb"),
        ({"x": "qps"}, "would mix rows that differ in memory.dram_gb"),
        ({"x": "qps", "y": "violations"}, "the nearest are violation_rate"),
        ({"x": "qps", "y": "goodput_ratio"}, "add fcfs"),
        ({"x": "qps", "y": "policy"}, "policy is no number"),
    ],
)
def test_a_chart_that_would_mislead_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        draw(kind="line", **keys)


def test_a_users_file_draws_a_figure_that_names_its_source():
    chart = own_figure.draw("a", Figure(file=str(ROOT / "examples/head_start_plot.py")), ROWS)
    chart.save(Path("a"))
    assert len(chart.figure.axes[0].lines) == 3
    assert "synthetic" in chart.figure.texts[0].get_text()
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("source", "message"),
    [("def draw(rows):\n    return rows['absent']", "plot.py, line 2: KeyError"), ("", "must define draw")],
)
def test_a_mistake_in_that_file_is_named(source, message):
    Path("plot.py").write_text(source)
    with pytest.raises(InputError, match=message):
        own_figure.draw("a", Figure(file="plot.py"), ROWS)
