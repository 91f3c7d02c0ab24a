"""Turn the trace settings into a trace: a named workload, or a file of the user's."""

from dataclasses import replace
from pathlib import Path

from cascade.config.schema import TraceColumns, TraceConfig
from cascade.errors import InputError
from cascade.traces.cache import cached, checksum
from cascade.traces.catalogue import BAILIAN_FILES, CATALOGUE, CLASSES, DATA_FOLDER, PublicFile
from cascade.traces.stats import TABLE_II
from cascade.traces.trace import Trace

WORKLOADS = tuple(TABLE_II)
PUBLIC = ("mooncake", "azure")
DEFAULT_CLASS = "default"
# The keys that say how to read a file apply to the user's own only.
_AS_PUBLISHED = TraceConfig("", None, None, "table", 1.0, columns=TraceColumns(class_name=""))

# The readers and the generator are imported where they are used: with a warm cache, none is needed.


def load_workload(config: TraceConfig, seed: int) -> Trace:
    """The trace that `config` names, from the cache if it was made before."""
    files = _files_by_class(config)
    key = ("workload", config, seed, _contents(files))
    return cached(key, lambda: _cut(_make(config, files, seed), config, seed))


def source_files(config: TraceConfig) -> list[Path]:
    """The files that load_workload would read: none for a pure stand-in."""
    return list(_files_by_class(config).values())


def is_available(name: str) -> bool:
    """Whether a named trace can be loaded. The workloads of Table II always can."""
    return name in WORKLOADS or (name in PUBLIC and len(_find(name)) == len(_public_files(name)))


def _public_files(name: str) -> tuple[PublicFile, ...]:
    if name in PUBLIC:
        return CATALOGUE[name].files
    if name in CLASSES:
        return (BAILIAN_FILES[name],)
    if name in WORKLOADS:
        return CATALOGUE["bailian"].files
    raise InputError(f"there is no trace {name!r}; choose from {', '.join(WORKLOADS + PUBLIC)}")


def _find(name: str) -> dict[str, Path]:
    return {file.class_name: path for file in _public_files(name) if (path := file.find())}


def _files_by_class(config: TraceConfig) -> dict[str, Path]:
    if config.path is not None:
        path = Path(config.path).expanduser()
        class_by_file = {file.name: file.class_name for file in BAILIAN_FILES.values()}
        return {class_by_file.get(path.name.removesuffix(".gz"), DEFAULT_CLASS): path}
    files = _find(config.name)
    if not is_available(config.name):
        missing = ", ".join(file.name for file in _public_files(config.name) if file.class_name not in files)
        raise InputError(
            f"the {config.name} trace needs {missing} in {DATA_FOLDER} or in $CASCADE_TRACES; "
            "run `cascade fetch` to download it"
        )
    return files


def _contents(files: dict[str, Path]) -> dict[str, tuple[str, str]]:
    return {class_name: (path.name, checksum(path)) for class_name, path in files.items()}


def _make(config: TraceConfig, files: dict[str, Path], seed: int) -> Trace:
    from cascade.traces.mixes import mix

    if config.path is not None:
        return _read(Path(config.path.removesuffix(".gz")).stem, files, config)
    if config.name in PUBLIC:
        return _read(config.name, files)
    classes = [file.class_name for file in _public_files(config.name)]
    parts = {class_name: _whole_class(class_name, files.get(class_name), seed) for class_name in classes}
    return mix(config.name, parts, config.heavy_recipe, seed)


def _cut(trace: Trace, config: TraceConfig, seed: int) -> Trace:
    from cascade.traces.scaling import scale_down

    return scale_down(trace.first_part(config.fraction), config, seed)


def _whole_class(class_name: str, path: Path | None, seed: int) -> Trace:
    from cascade.traces.standin import standin

    if path is None:
        return standin(class_name, seed)
    files = {class_name: path}
    return cached(("class", _contents(files)), lambda: _read(class_name, files))


def _read(name: str, files: dict[str, Path], config: TraceConfig = _AS_PUBLISHED) -> Trace:
    from cascade.traces.readers import read_trace

    trace = read_trace(name, files, config)
    altered = tuple(
        f"{file.name}: its checksum is not that of the published file; it is used as it is"
        for dataset in CATALOGUE.values()
        for file in dataset.files
        if trace.checksums.get(file.name, file.sha256) != file.sha256
    )
    return replace(trace, notes=trace.notes + altered)
