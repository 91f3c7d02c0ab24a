"""The values of overrides that are read without Hydra's grammar: paths, and those that are plain."""

import json
import re
from collections.abc import Iterable

SWEEPS_ONLY = "only `cascade simulate --multirun` and `cascade.sweep` take several values for a key"
# Taken as typed, since paths hold characters that mean something to Hydra.
PATH_KEYS = (
    "trace.path",
    "policy.path",
    "model.config",
    "hardware.profile",
    "hardware.calibration",
    "results",
    "out",
    "run",
    "mirror",
    "export",
    "server.python",
    "fitted",
    "envoy.binary",
    "attempts",
    "retries.measurements",
    "validate.measurements",
    "validate.profile.server.python",
    "validate_timed.measurements",
    "validate_timed.python",
    "validate_timed.fleet.envoy",
    "lookups.python",
    "lookups.workload.tokenizer",
)
# The values that are read without Hydra: each is a small part of its grammar, which means just what it says.
_JSON_VALUE = r"null|true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_WORD = r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_/][A-Za-z0-9_/.:-]*"
_KEY = r"[A-Za-z0-9_.+~-]+"
_PATH = r"""[^\\$'"]+"""


def plain_values(overrides: Iterable[str]) -> dict[str, object] | None:
    """Return the values by key, or None unless each is a number, a bool, null, a word or a path."""
    values: dict[str, object] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        if not re.fullmatch(_KEY, key):  # such as a label with spaces, which Hydra refuses
            return None
        is_path = key in PATH_KEYS and text != "null"
        if re.fullmatch(_PATH if is_path else _WORD, text):
            values[key] = text
        elif re.fullmatch(_JSON_VALUE, text):
            values[key] = json.loads(text)
        else:
            return None
    return values


def quote_path(override: str) -> str:
    key, _, value = override.partition("=")
    if key.lstrip("+") not in PATH_KEYS or value == "null" or re.fullmatch(r"""'.*'|".*\"""", value):
        return override
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value.replace("${", "\\${"))
    return f"{key}='{escaped}'"
