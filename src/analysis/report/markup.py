"""Tables as Markdown and LaTeX, in which names stay text."""

import re
from numbers import Real

import pandas as pd

_MARKDOWN = re.compile(r"[\\|<*`\[$~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")  # a_b is plain already
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these are its options.
    "[": "{[}",
    "*": "{*}",
}


def cell_text(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):,.0f}" if abs(float(value)) >= 100 else f"{float(value):.3g}"
    return " ".join(str(value).split())


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_table(rows: pd.DataFrame) -> str:
    head, *body = (list(map(markdown_text, line)) for line in _lines(rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *body])


def latex_table(rows: pd.DataFrame, caption: str) -> str:
    """Return the rows as a LaTeX table, which needs the booktabs package."""
    head, *body = (" & ".join(map(_latex, line)) + r" \\" for line in _lines(rows))
    align = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in rows.dtypes)
    start = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        rf"\begin{{tabular}}{{{align}}}",
    ]
    end = [r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join([*start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", *end])


def _lines(rows: pd.DataFrame) -> list[list[str]]:
    return [list(rows.columns), *(list(map(cell_text, line)) for line in rows.itertuples(index=False))]


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
