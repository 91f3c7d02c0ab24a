"""The schema of an experiment's file. See docs/experiments.md."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from cascade.config.schema import Count, Section, Seed

Point = Literal["paper", "matched"]
POINTS: tuple[Point, ...] = ("paper", "matched")
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\Z")]
Filter = dict[str, Any]  # the value that a column must have, or a list of those that it may


class Figure(Section, frozen=True):
    """One of `kind`, `file` and `draw` says how it is drawn."""

    kind: Literal["line", "bar", "scatter", "heatmap"] | None = None
    file: str | None = None  # a Python file with `draw(rows)`
    draw: str | None = None  # MODULE:FUNCTION of studies/cascade/figures, from a RunFolder to a Chart
    title: str = ""
    caption: str = ""
    where: Filter = field(default_factory=dict)  # of the experiment's own rows
    # Of a `kind`.
    x: str | None = None
    y: str | None = None
    hue: str | None = None
    row: str | None = None
    column: str | None = None
    log_x: bool = False
    log_y: bool = False
    # Of `draw`.
    needs: dict[str, Filter] = field(
        default_factory=dict
    )  # other experiments' rows, "characteristics" and "beyond"
    optional: bool = False  # it is left out where `where` keeps no row

    def __post_init__(self) -> None:
        if sum(map(bool, (self.kind, self.file, self.draw))) != 1:
            raise ValueError("give one of kind, file and draw")
        if self.kind and not (self.x and self.y):
            raise ValueError(f"kind={self.kind} needs x and y")
        if self.kind == "heatmap" and (not self.hue or self.log_x or self.log_y):
            raise ValueError("a heatmap needs hue, the metric to colour by, and has no log scale")
        if self.kind == "bar" and self.log_x:
            raise ValueError("bars have no log_x")
        if not self.kind and any((self.x, self.y, self.hue, self.row, self.column, self.log_x, self.log_y)):
            raise ValueError("x, y, hue, row, column, log_x and log_y need a kind")
        if self.needs and not self.draw:
            raise ValueError("only a figure with draw can read other experiments")

    @property
    def function(self) -> tuple[str, str]:
        """The module and the function that `draw` names."""
        module, _, name = (self.draw or "").partition(":")
        return (module if "." in module else f"analysis.studies.cascade.figures.{module}"), name


class Experiment(Section, frozen=True):
    title: str = ""
    description: str = ""
    grid: dict[str, Any] | list[dict[str, Any]] = field(default_factory=list)
    common: dict[str, Any] = field(default_factory=dict)  # keys of every grid that does not give them itself
    # Each grid may give these three for itself.
    seeds: Count | list[Seed] = 1
    point: Point | list[Point] = "paper"
    keep_requests: bool = False
    find: Literal["metrics", "capacity"] = "metrics"
    figures: dict[Name, Figure] = field(default_factory=dict)
