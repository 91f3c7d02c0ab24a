"""What LAAR knows of a prompt. The work does not grow with its length."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, get_args

Language = Literal["en", "ja", "zh"]
LANGUAGES: tuple[Language, ...] = get_args(Language)

# From each end, since that is where the instruction and the question stand around a long context.
SAMPLE_CHARS = 128

_KANA_RANGES, _HAN_RANGES = "\u3041-\u3096\u30a1-\u30fa\uff66-\uff9d", "\u3400-\u4dbf\u4e00-\u9fff"
_KANA, _EITHER = re.compile(f"[{_KANA_RANGES}]"), re.compile(f"[{_KANA_RANGES}{_HAN_RANGES}]")


def language_of(text: str) -> Language:
    """Kana mean Japanese, Han characters without them Chinese, and anything else counts as English."""
    sample = text[:SAMPLE_CHARS] + text[-SAMPLE_CHARS:]
    if sample.isascii() or not (first := _EITHER.search(sample)):
        return "en"
    return "ja" if _KANA.search(sample, first.start()) else "zh"


def bucket_of(chars: int, bucket_chars: Sequence[int]) -> int:
    """Return the index of the bucket whose typical length is nearest by ratio. `bucket_chars` must ascend."""
    return sum([chars * chars > shorter * longer for shorter, longer in pairwise(bucket_chars)])
