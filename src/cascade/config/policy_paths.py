"""Where `policy.path` points, and the switches that the file there sets."""

import ast
from pathlib import Path
from typing import Any

from cascade.errors import InputError

SWITCHES = "SWITCHES"
# The policies that come with the package are named so, to keep results and scheduler.json free of one machine's paths.
PACKAGED = "pkg://"


def policy_file(path: str) -> Path:
    if path.startswith(PACKAGED):
        return Path(__file__).parents[1] / "policy" / path.removeprefix(PACKAGED)
    return Path(path).expanduser().absolute()


def stored_path(path: str) -> str:
    """Return the form of a path that means the same from any folder."""
    return path if path.startswith(PACKAGED) else str(policy_file(path))


def declared_switches(path: str) -> dict[str, Any] | None:
    """Return the file's `SWITCHES`, without running it. Whoever runs it reports a file that cannot be read."""
    try:
        tree = ast.parse(policy_file(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and SWITCHES in _targets(node):
            try:
                return dict(ast.literal_eval(node.value))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{path}, line {node.lineno}: {SWITCHES} must be a dict of plain values"
                ) from error
    return None


def _targets(node: ast.Assign | ast.AnnAssign) -> list[str]:
    return [ast.unparse(each) for each in (node.targets if isinstance(node, ast.Assign) else [node.target])]
