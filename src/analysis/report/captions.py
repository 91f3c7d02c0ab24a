"""The file in which a stage leaves its figures' titles and captions for the report."""

from pathlib import Path

import msgspec

from cascade.files import FORMAT_VERSION, check_version, read_json


class Caption(msgspec.Struct, frozen=True):
    title: str
    caption: str
    format_version: int = FORMAT_VERSION


def read_captions(path: Path) -> dict[str, Caption]:
    """Return each figure's title and caption, by the figure's file name."""
    captions = read_json(path, dict[str, Caption])
    for each in captions.values():
        check_version(path, each.format_version)
    return captions
