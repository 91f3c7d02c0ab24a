"""From overrides with several values, such as `seed=range(5)`, to the overrides of each run."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, QuotedString, Transformer
from hydra.errors import HydraException

from cascade.config.compose import choices_of, to_override
from cascade.config.folders import is_group
from cascade.config.spelling import decode, encode_override
from cascade.config.values import PATH_KEYS
from cascade.errors import TOO_DEEP, InputError

MAX_RUNS = 100_000

_Axis = list[tuple[str, object]]  # each override of a key, with its value as a table shows it


class GridPoint(NamedTuple):
    overrides: list[str]  # all of them, for `compose`
    swept: dict[str, object]  # by key, the values that tell this run from the others

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.swept.items())


def expand_grid(
    overrides: Sequence[str], lists: Mapping[str, Iterable[object]] | None = None
) -> list[GridPoint]:
    """Return every combination of the values, with the last key changing fastest, as Hydra's --multirun does.

    The overrides may hold any sweep of Hydra's grammar that can be listed. `lists` gives more keys' values.
    """
    axes: dict[str, _Axis | str] = {}  # of a key that is given twice, the last counts
    for override in overrides:
        axes[override.partition("=")[0]] = _axis(override)
    for key, values in (lists or {}).items():
        axes[key] = [_listed(key, value) for value in itertools.islice(values, MAX_RUNS + 1)]
    swept = {key: axis for key, axis in axes.items() if isinstance(axis, list)}
    for key, axis in swept.items():
        if not axis:
            raise InputError(f"{key} has no values to sweep")
    if math.prod(map(len, swept.values())) > MAX_RUNS:
        raise InputError(f"the grid has more than {MAX_RUNS:,} runs")
    points = []
    for combination in itertools.product(*swept.values()):
        chosen = dict(zip(swept, combination, strict=True))
        run = [axis if isinstance(axis, str) else chosen[key][0] for key, axis in axes.items()]
        points.append(GridPoint(run, {decode(key.lstrip("+")): value for key, (_, value) in chosen.items()}))
    return points


def _axis(override: str) -> _Axis | str:
    """Return the override itself if it has one value."""
    key, _, text = override.partition("=")
    if not re.search("[,(]", text):
        return override
    if key.lstrip("+") in PATH_KEYS and not re.match(r"""['"]|(choice|sort|shuffle)\(""", text):
        # A path is taken as typed, so only its commas mean anything, and not even those in an existing one.
        is_one = "," not in text or key == "out" or Path(text).expanduser().exists()
        return override if is_one else [(f"{key}={path}", path) for path in text.split(",")]
    try:
        parsed = OverridesParser.create().parse_override(encode_override(override))
    except (HydraException, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else decode(str(error).partition("\n")[0])
        raise InputError(f"cannot read {override}: {reason}") from error
    if not parsed.is_sweep_override():
        return override
    # A group's choice must be spelled as its file is. Other names stay coded until Hydra has read them again.
    return [(decode(each) if is_group(key) else each, decode(shown)) for each, shown in _swept(parsed)]


def _swept(override: Override) -> _Axis:
    key = override.get_key_element()
    if isinstance(pattern := override.value(), Glob):
        return [(f"{key}={name}", name) for name in pattern.filter(choices_of(override.key_or_group))]
    if not override.is_discrete_sweep():
        raise InputError(
            f"{override.input_line}: a grid needs values that can be listed, as in range(0,1,0.25)"
        )
    axis: _Axis = []
    for value in itertools.islice(override.sweep_iterator(), MAX_RUNS + 1):
        text = Transformer.str(value)
        shown = value.text if isinstance(value, QuotedString) else value
        axis.append((f"{key}={text}", text if isinstance(shown, list | dict) else shown))
    return axis


def _listed(key: str, value: object) -> tuple[str, object]:
    override = to_override(key, value)
    return override, override.partition("=")[2] if isinstance(value, Path | list | Mapping) else value
