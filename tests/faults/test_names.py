"""Users' names for classes, traces and models stay text. tests/system tries them on the whole pipeline."""

import re
from pathlib import Path

import pandas as pd
import pytest

from analysis.pipeline.paths import safe_name
from analysis.report.markup import latex_table, markdown_text
from cascade.results.csvs import read_csv, write_csv

NAMES = ["=1+1", "@x", "-1", "'q", "NA", "007", "a,b", "<b>x</b>", "[1]", "$\\bad$ & 5%", "../x; $(y)"]


def test_csv():
    write_csv(Path("a.csv"), pd.DataFrame({"class": NAMES, "value": -1.5}))
    assert not re.search(r'^"?[-+=@]', Path("a.csv").read_text(), re.MULTILINE)
    assert read_csv(Path("a.csv")).to_dict("list") == {"class": NAMES, "value": [-1.5] * len(NAMES)}


def test_latex():
    table = latex_table(pd.DataFrame({"class": NAMES[-4:-1]}), "a_b\n\n}")
    assert r"\caption{a\_b \}}" in table
    assert table.splitlines()[7:10] == [
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{} \\",
        r"{[}1] \\",
        r"\$\textbackslash{}bad\$ \& 5\% \\",
    ]


@pytest.mark.parametrize(
    ("name", "written"),
    [("<b>|", r"\<b>\|"), ("_x_ $y$", r"\_x\_ \$y\$"), ("&lt;\n#", r"\&lt; #"), ("Q&A a_b", "Q&A a_b")],
)
def test_markdown(name, written):
    assert markdown_text(name) == written


def test_file_names():
    assert safe_name(NAMES[-1]) == "___x____y_"
