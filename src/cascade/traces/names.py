"""How the names of columns and classes are compared."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower()
