import re

import pandas as pd
import pytest
from matplotlib.backends.backend_pdf import RendererPdf
from matplotlib.image import imread

from analysis.report.chart import Chart


@pytest.mark.parametrize(("columns", "width_in"), [(1, 3.4), (3, 7)])
def test_a_pdf_is_as_wide_as_a_column_or_a_page_and_has_no_title(columns, width_in, tmp_path, monkeypatch):
    printed = []
    monkeypatch.setattr(RendererPdf, "draw_text", lambda _, gc, x, y, text, *a, **k: printed.append(text))
    Chart("A title", 1, columns).finish(pd.DataFrame(), "A source", "").save(tmp_path / "chart")
    box = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", (tmp_path / "chart.pdf").read_bytes())
    width_pt, height_pt = map(float, box.groups())
    assert width_pt == pytest.approx(72 * width_in)
    assert "A source" in printed
    assert "A title" not in printed
    height, width, _ = imread(tmp_path / "chart.png").shape
    assert height / width > 1.02 * height_pt / width_pt  # the PNG has the title above
