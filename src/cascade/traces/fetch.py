"""Download the public traces."""

from collections.abc import Sequence
from pathlib import Path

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
            url, path = CATALOGUE[name].url(file, mirror), folder / file.name
            try:
                if not (path.is_file() and sha256(path) == file.sha256):
                    _download(url, file, path)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot fetch {url} to {path}: {error}") from error
            paths.append(path)
    return paths


def _download(url: str, file: PublicFile, path: Path) -> None:
    import pooch
    from tqdm import tqdm

    # Pooch tests the bar's truth, which needs a total; it then sets the real one.
    bar = tqdm(desc=file.name, total=1, unit="B", unit_scale=True, disable=None)
    download = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_S)
    with bar, atomic(path) as scratch:
        download(url, scratch, None)
        if (found := sha256(scratch)) != file.sha256:
            raise ValueError(f"its SHA-256 is {found}, not the published {file.sha256}")
