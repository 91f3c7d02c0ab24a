"""Download the public traces."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.files import atomic, sha256
from cascade.traces.catalogue import CATALOGUE, PublicFile

_TIMEOUT_S = 60
_CHUNK_BYTES = 2**16


def fetch(names: Sequence[str], folder: Path, mirror: str | None = None) -> list[Path]:
    """Put the files of these datasets in `folder`, and return their paths. Files already right are kept.

    `mirror` is the URL of a folder with the same file names, used in place of the public addresses.
    """
    for name in names:
        if name not in CATALOGUE:
            raise InputError(f"there is no public trace {name!r}; choose from {', '.join(CATALOGUE)}")
    paths = []
    for name in names:
        for file in CATALOGUE[name].files:
            url, path = CATALOGUE[name].url(file, mirror), folder / CATALOGUE[name].folder / file.name
            try:
                if not path.is_file() or _fault(file, path):
                    _download(url, file, path)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot fetch {url} to {path}: {error}") from error
            paths.append(path)
    return paths


def _download(url: str, file: PublicFile, path: Path) -> None:
    import pooch
    from tqdm import tqdm

    # Pooch tests the bar's truth, which needs a total; it then sets the real one.
    bar = tqdm(desc=file.name, total=1, unit="B", unit_scale=True, leave=bool(file.sha256), disable=None)
    download = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_S)
    with bar, atomic(path) as scratch:
        download(url, scratch, None)
        if fault := _fault(file, scratch):
            raise ValueError(fault)


def _fault(file: PublicFile, path: Path) -> str | None:
    """Say what is wrong with a copy. One of Weka's, which have no known checksum, must be a whole session."""
    if file.sha256:
        found = sha256(path)
        return None if found == file.sha256 else f"its SHA-256 is {found}, not the published {file.sha256}"
    from cascade.traces.readers.weka.schema import Session

    try:
        msgspec.json.decode(path.read_bytes(), type=Session)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return f"it is not a session in Weka's format: {error}"
    return None
