"""Turn the trace settings into a trace: a named workload, or the user's own file or DataFrame."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from cascade.config.schema import TraceColumns, TraceConfig
from cascade.errors import InputError
from cascade.traces.cache import cached, checksum
from cascade.traces.catalogue import (
    BAILIAN_FILES,
    CATALOGUE,
    CLASSES,
    DATA_FOLDER,
    WEKA,
    PublicFile,
    find_weka,
    with_length_files,
)
from cascade.traces.stats import TABLE_II
from cascade.traces.synthetic import SYNTHETIC, check_keys, synthetic_trace
from cascade.traces.trace import DEFAULT_CLASS, Trace

if TYPE_CHECKING:
    import pandas as pd

WORKLOADS = tuple(TABLE_II)
PUBLIC = ("mooncake", "azure")
AGENTIC = "agentic"
_NAMES = (*WORKLOADS, *PUBLIC, WEKA, AGENTIC, SYNTHETIC)
# The keys that say how to read a file apply to the user's own only.
_AS_PUBLISHED = TraceConfig("", None, None, "table", 1.0, columns=TraceColumns(class_name=""))

# The readers and the generator are imported where they are used: with a warm cache, none is needed.


def load_workload(config: TraceConfig, seed: int, *, needs_times: bool = True) -> Trace:
    """Return the trace that `config` names, from the cache if it was made before.

    Without `needs_times`, a file may lack a time column: its rows then keep their order, all at time 0.
    """
    files = {} if config.name == SYNTHETIC else _files_by_class(config)
    check_keys(config)
    if config.name == SYNTHETIC:
        return _cut(synthetic_trace(config, seed), config, seed)
    key = ("workload", config, seed, _contents(files), needs_times or config.path is None)
    return cached(key, lambda: _cut(_make(config, files, seed, needs_times), config, seed))


def load_frame(frame: "pd.DataFrame", config: TraceConfig, seed: int, *, needs_times: bool = True) -> Trace:
    """Read a DataFrame as `load_workload` reads a file. It takes the place of the trace that `config` names."""
    from cascade.traces.readers import read_frame

    if config.path is not None or config.name == SYNTHETIC:
        other = "trace.path" if config.path is not None else "trace=synthetic"
        raise InputError(f"the trace is a DataFrame, so {other} cannot be given too")
    check_keys(config)
    return _cut(read_frame(frame, config, needs_times=needs_times), config, seed)


def source_files(config: TraceConfig) -> list[Path]:
    """Return the files that `load_workload` would read, which are none for a generated trace."""
    return [] if config.name == SYNTHETIC else with_length_files(_files_by_class(config).values())


def is_available(name: str) -> bool:
    """Whether a named trace can be loaded. Those that can be generated always can."""
    if name == WEKA:
        return find_weka() is not None
    return name in (*WORKLOADS, AGENTIC, SYNTHETIC) or (
        name in PUBLIC and len(_find(name)) == len(_public_files(name))
    )


def _public_files(name: str) -> tuple[PublicFile, ...]:
    if name in PUBLIC:
        return CATALOGUE[name].files
    if name in CLASSES:
        return (BAILIAN_FILES[name],)
    if name in WORKLOADS:
        return CATALOGUE["bailian"].files
    raise InputError(f"there is no trace {name!r}; choose from {', '.join(_NAMES)}")


def _find(name: str) -> dict[str, Path]:
    return {file.class_name: path for file in _public_files(name) if (path := file.find())}


def _files_by_class(config: TraceConfig) -> dict[str, Path]:
    if config.path is not None:
        path = Path(config.path).expanduser()
        class_by_file = {file.name: file.class_name for file in BAILIAN_FILES.values()}
        return {class_by_file.get(path.name.removesuffix(".gz"), DEFAULT_CLASS): path}
    if config.name == AGENTIC:
        return {}
    if config.name == WEKA:
        if found := find_weka():
            return {DEFAULT_CLASS: found}
        raise InputError(
            f"the weka trace needs a folder named weka in {DATA_FOLDER} or in $CASCADE_TRACES; "
            "run `cascade fetch datasets=[weka]` to download it, or use its stand-in, trace=agentic"
        )
    files = _find(config.name)
    if not is_available(config.name):
        missing = ", ".join(file.name for file in _public_files(config.name) if file.class_name not in files)
        raise InputError(
            f"the {config.name} trace needs {missing} in {DATA_FOLDER} or in $CASCADE_TRACES; "
            "run `cascade fetch` to download it"
        )
    return files


def _contents(files: dict[str, Path]) -> dict[str, list[tuple[str, str]]]:
    return {
        class_name: [(file.name, checksum(file)) for file in with_length_files([path])]
        for class_name, path in files.items()
    }


def _make(config: TraceConfig, files: dict[str, Path], seed: int, needs_times: bool) -> Trace:
    from cascade.traces.mixes import mix

    if config.path is not None:
        return _read(Path(config.path.removesuffix(".gz")).stem or "sessions", files, config, needs_times)
    if config.name in PUBLIC:
        return _read(config.name, files)
    if config.name == WEKA:
        return _weka(files)
    if config.name == AGENTIC:
        from cascade.traces.standin import agentic

        return agentic(config.requests, seed)
    classes = [file.class_name for file in _public_files(config.name)]
    parts = {class_name: _whole_class(class_name, files.get(class_name), seed) for class_name in classes}
    return mix(config.name, parts, config.heavy_recipe, seed)


def _cut(trace: Trace, config: TraceConfig, seed: int) -> Trace:
    from cascade.traces.scaling import scale_down

    if config.name not in _NAMES:  # the user's label, for a file or a DataFrame
        trace = replace(trace, name=config.name)
    return scale_down(trace.first_part(config.fraction), config, seed)


def _whole_class(class_name: str, path: Path | None, seed: int) -> Trace:
    from cascade.traces.standin import standin

    if path is None:
        return standin(class_name, seed)
    files = {class_name: path}
    return cached(("class", _contents(files)), lambda: _read(class_name, files))


def _weka(files: dict[str, Path]) -> Trace:
    config = msgspec.structs.replace(_AS_PUBLISHED, sessions=True)
    trace = cached((WEKA, _contents(files)), lambda: _read(WEKA, files, config))
    found, published = int(trace.conversation.max()) + 1, len(CATALOGUE[WEKA].files)
    notes = (
        [f"weka: {found} sessions, where the published corpus has {published}"] if found != published else []
    )
    return replace(trace, notes=(*trace.notes, *notes))


def _read(
    name: str, files: dict[str, Path], config: TraceConfig = _AS_PUBLISHED, needs_times: bool = True
) -> Trace:
    from cascade.traces.readers import read_trace

    trace = read_trace(name, files, config, needs_times=needs_times)
    altered = tuple(
        f"{file.name}: its checksum is not that of the published file; it is used as it is"
        for dataset in CATALOGUE.values()
        for file in dataset.files
        if file.sha256 and trace.checksums.get(file.name, file.sha256) != file.sha256
    )
    return replace(trace, notes=trace.notes + altered)
