"""A stored simulation, run again from its manifest."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from cascade.config.compose import checked
from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import read_json
from cascade.policy.budget import Estimator
from cascade.results.result import CAVEATS, TRACE_FILE, Result
from cascade.results.slo import Slo, class_slos
from cascade.results.versions import versions
from cascade.sim.system import System
from cascade.simulation import simulate
from cascade.traces.store import load_trace
from cascade.traces.trace import Trace
from cascade.traces.workloads import load_workload, source_files

_NAMES = ("trace", "source")  # of the summary: a file may be renamed
# Results from before the summary had a throughput misjudge the idle TTFT of a policy that sizes its steps.
_CORRECTED = ("idle_ttft_s", "cause", "violations_by_cause", "slo")


class _Inputs(msgspec.Struct):
    checksums: dict[str, str]
    stored: bool = False  # beside the result, as a DataFrame's is


class _Manifest(msgspec.Struct):
    trace: _Inputs
    versions: dict[str, str]
    config: Config | None = None  # a live run has neither
    system: dict[str, Any] = {}


class Rerun(NamedTuple):
    config: Config
    system: System
    trace: Trace
    slos: list[Slo]
    result: Result


def rerun(folder: Path, trace_path: str | None) -> Rerun:
    """Refuses unless the inputs and the result are those stored. `trace_path` replaces the manifest's."""
    path = folder / "manifest.json"
    if not path.is_file():
        inside = next(folder.glob("*/manifest.json"), None)
        hint = f"try run={inside.parent}" if inside else "run takes the `out` of `cascade simulate`"
        raise InputError(f"{folder} has no manifest.json; {hint}")
    manifest = read_json(path, _Manifest)
    if manifest.config is None:
        raise InputError(f"{folder} holds a live run, and only a simulation can be run again")
    config = manifest.config.changed({"trace.path": trace_path} if trace_path else {})
    system, trace = _system(path, manifest.system), _trace(folder, config, manifest.trace)
    stored = read_json(folder / "summary.json", dict[str, Any])
    ignored: tuple[str, ...] = _NAMES + CAVEATS
    if "throughput_tok_s" in stored:
        slos = class_slos(config, system, trace)
    else:  # it is from a release whose steps reviewed all of Tier 2
        config, slos = config.changed({"policy.max_reviews": len(trace)}), _stored_slos(stored, trace)
        ignored += _CORRECTED
    result = simulate(config, system, trace, slos)
    if difference := _difference(folder, stored, result, ignored):
        changed = [name for name, now in versions().items() if manifest.versions.get(name) != now]
        since = f", and these versions have changed since: {', '.join(changed)}" if changed else ""
        raise InputError(
            f"{folder} cannot be explained: a rerun differs in {difference}{since}. Simulate it again"
        )
    return Rerun(config, system, trace, slos, result)


def _stored_slos(summary: dict[str, Any], trace: Trace) -> list[Slo]:
    """A class with no requests gets none, since the stored run did not count it among the tightest."""
    targets = checked(summary.get("slo"), dict[str, dict[str, float | None]], "slo")
    slos = [Slo(np.nan, np.nan)] * len(trace.classes)
    for class_id in np.unique(trace.class_id):
        given = targets.get(trace.classes[class_id], {})
        slos[class_id] = Slo(*(given.get(key) or np.nan for key in Slo._fields))
    return slos


def _system(path: Path, stored: dict[str, Any]) -> System:
    try:
        estimator = [stored["estimator"][name] for name in Estimator._fields]
        prefiller = stored.get("prefiller") and _system(path, stored["prefiller"])
        # Older runs lack the newer sizes.
        stored = System._field_defaults | stored | {"estimator": estimator, "prefiller": None}
        return msgspec.convert([stored[name] for name in System._fields], System)._replace(
            prefiller=prefiller
        )
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: its `system` cannot be read: {error}") from error


def _trace(folder: Path, config: Config, inputs: _Inputs) -> Trace:
    checksums = inputs.checksums
    if inputs.stored and config.trace.path is None:
        return load_trace(folder / TRACE_FILE)
    for file in source_files(config.trace):
        if not file.exists():
            raise InputError(f"the run's trace is not at {file}; say where it is with trace.path=FILE")
    trace = load_workload(config.trace, config.seed, needs_times=config.load.needs_times)
    if sorted(trace.checksums.values()) != sorted(checksums.values()):
        then, now = (
            ", ".join(f"{name} (SHA-256 {value[:8]})" for name, value in files.items()) or "the stand-in"
            for files in (checksums, trace.checksums)
        )
        raise InputError(f"the trace has changed: the run read {then}, and now it is {now}")
    return trace


def _difference(folder: Path, stored: dict[str, Any], result: Result, ignored: tuple[str, ...]) -> str | None:
    """The first stored figure that the rerun does not give. Most of the pipeline's runs keep only a summary."""
    fresh = msgspec.json.decode(msgspec.json.encode(result.summary))
    for key, value in stored.items():
        if key not in ignored and fresh.get(key) != value:
            return f"{key} ({fresh.get(key)}, not {value})"
    path = folder / "requests.parquet"
    if not path.exists():
        return None
    try:
        requests = pd.read_parquet(path)
    except pa.ArrowException as error:
        raise InputError(f"{path}: {error}") from error
    for name in requests.columns.drop(list(ignored), errors="ignore"):
        if name not in result.requests or not requests[name].equals(result.requests[name]):
            return f"the requests' {name}"
    return None
