"""Names that Hydra's grammar cannot spell, such as a class in another script or with a dot in it.

Each is replaced by an ASCII code before Hydra reads the override, and put back in the values that it gives.
"""

import re
from typing import Any

from cascade.config.open_keys import open_mappings
from cascade.config.values import PATH_KEYS

_CODE = re.compile("__utf8_([0-9a-f]*)__")
# Hydra reads each of these as the same name. It would take 007 for 7, and true for a bool.
_PLAIN_NAME = r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_][A-Za-z0-9_-]*"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NAME_IN_A_DICT = re.compile(
    rf"""\$\{{[^}}]*\}}|(?P<before>[{{,]\s*)(?P<name>{_QUOTED}|[^{{}}\[\],:'"\\$]+?)\s*:|{_QUOTED}"""
)


def encode_override(override: str) -> str:
    """Return an override that Hydra can read, and whose values `decode` turns into those that were meant."""
    key, equals, value = override.partition("=")
    bare = key.lstrip("+~")
    if bare in PATH_KEYS:
        return override
    for mapping in open_mappings():
        name = bare.removeprefix(f"{mapping}.")
        if name != bare and (code := encode_name(_unquoted(name))) != name:
            if key.startswith("~"):  # Hydra knows no such code, so `decode` removes the name
                return f"++{mapping}.{code}=null"
            key = f"++{mapping}.{code}"
        elif f"{mapping}.".startswith(f"{bare}.") and value.lstrip().startswith("{") and "~" not in key:
            # With ++, a name is added to those that a config file gave.
            key, value = f"++{bare}", _NAME_IN_A_DICT.sub(_encode_match, value)
            break
    return key + equals + re.sub(r"[^\x00-\x7f]+", lambda match: _code(match[0]), value)


def encode_name(name: str) -> str:
    return name if re.fullmatch(_PLAIN_NAME, name) else _code(name)


def decode(value: Any) -> Any:
    """Put the names back, in a text or in nested values. A coded name wins over a config file's."""
    if isinstance(value, str):
        return _CODE.sub(lambda match: bytes.fromhex(match[1]).decode(errors="surrogatepass"), value)
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    removed = {decode(name) for name, each in value.items() if each is None and decode(name) != name}
    return {decode(name): decode(each) for name, each in value.items() if str(decode(name)) not in removed}


def _encode_match(match: re.Match[str]) -> str:
    return f"{match['before']}{encode_name(_unquoted(match['name']))}:" if match["name"] else match[0]


def _unquoted(name: str) -> str:
    return re.sub(r"""\\(['"\\])""", r"\1", name[1:-1]) if re.fullmatch(_QUOTED, name) else name


def _code(text: str) -> str:
    return f"__utf8_{text.encode(errors='surrogatepass').hex()}__"
