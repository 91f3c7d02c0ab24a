"""Whether some runs are all of one deployment, and what their user should know before trusting a fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import PurePosixPath

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.traces import names
from cascade.traces.stats import rate_rps
from profiling.benchmarks.files import Results
from profiling.benchmarks.run import Run
from profiling.calibration.point import Point


def checked_points(results: Results, config: Config) -> tuple[list[Point], list[str]]:
    """Return the points, each once, and the notes on them. Raises an InputError if they are of several models."""
    runs: dict[str, Run] = {}
    passed_over = dict(results.passed_over)
    for run in results.runs:
        point = run.point
        # A copy would stay in the fit that leaves its point out.
        first = runs.setdefault(
            repr((point.load, _lengths(point), point.ttft_mean_s, point.tpot_mean_s)), run
        )
        if first is not run:
            passed_over[point.name] = "it is a copy of another result"
    kept = list(runs.values())
    notes = [
        *(
            f"Passed over {_file_list(files)}: {reason}"
            for reason, files in _grouped(passed_over.items()).items()
        ),
        *_run_notes(kept, config),
        *_repeats([run.point for run in kept]),
        *_model_notes(kept, config),
    ]
    return [run.point for run in kept], notes


def load_text(point: Point) -> str:
    concurrency, rate = point.load.concurrency, point.load.rate_rps
    if point.load.ignores_times:
        return f"{concurrency} client{'s' * (concurrency != 1)}"
    rate = rate or rate_rps(point.trace)
    return f"{rate:.3g} requests/s" if rate else "all at once"


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """From (name, text) to the names that have each text."""
    groups = defaultdict(list)
    for name, text in pairs:
        groups[text].append(name)
    return groups


def _file_list(files: Sequence[str]) -> str:
    """A tool leaves the same files in each run's folder, so those are counted."""
    by_name = _grouped((file, PurePosixPath(file).name) for file in files)
    return ", ".join(
        same[0] if len(same) == 1 else f"{name} in {len(same)} folders" for name, same in by_name.items()
    )


def _run_notes(runs: Sequence[Run], config: Config) -> Iterator[str]:
    notes = [(run.point.name, note) for run in runs for note in run.notes]
    notes += [
        (run.point.name, f"the server had {key}={value}, but the simulation has {attrgetter(key)(config)}")
        for run in runs
        for key, value in run.settings.items()
        if str(value) != str(attrgetter(key)(config))
    ]
    notes += [
        (point.name, f"requests over model.context_tokens={config.model.context_tokens} are not simulated")
        for point in map(attrgetter("point"), runs)
        if (point.trace.input_tokens + point.trace.output_tokens).max() > config.model.context_tokens
    ]
    for note, points in _grouped(notes).items():
        yield f"{'Every point' if len(points) == len(runs) > 1 else ', '.join(points)}: {note}"


def _lengths(point: Point) -> tuple[float, float]:
    return float(point.trace.input_tokens.mean()), float(point.trace.output_tokens.mean())


def _repeats(points: Sequence[Point]) -> Iterator[str]:
    settings = (
        (point.name, "{}, {:.2g}, {:.2g}".format(load_text(point), *_lengths(point))) for point in points
    )
    for alike in _grouped(settings).values():
        if len(alike) > 1:
            yield f"{', '.join(alike)}: these repeat one load, so leaving one of them out is an easy test"


def _model_notes(runs: Sequence[Run], config: Config) -> Iterator[str]:
    """Names are compared without their folder, case or punctuation, and one may be part of the other."""
    models = _grouped((run.point.name, PurePosixPath(run.model).name) for run in runs if run.model)
    if len({names.key(model) for model in models}) > 1:
        found = "; ".join(f"{model} in {', '.join(points)}" for model, points in models.items())
        raise InputError(f"the results are of several models, so calibrate on each by itself: {found}")
    for model in list(models)[:1]:
        served, ours = names.key(model), names.key(config.model.name)
        if ours not in served and served not in ours and served not in names.key(config.model.config or ""):
            yield (
                f"The results are of {model}, but the model simulated is {config.model.name}. "
                "If those differ, set model or model.config"
            )
