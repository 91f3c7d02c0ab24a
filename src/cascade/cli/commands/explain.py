"""Explain a stored simulation. For example: cascade explain run=results/simulate request=1234

window_s=[600,620] writes a timeline for Perfetto, and a plot of queues, HBM and links.
With neither key, it explains the request whose first token came latest for its target.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from analysis.report.window import draw_window
from cascade.cli.printing import describe_setup
from cascade.config import outputs
from cascade.config.compose import checked, compose, output_folder
from cascade.config.schema import NonNegative, Section
from cascade.errors import InputError
from cascade.explain.rerun import Rerun, rerun
from cascade.explain.story import Part, Story, latest_request, tell
from cascade.explain.timeline import write_timeline
from cascade.explain.usage import usage
from cascade.explain.window import record_window
from cascade.files import write_json
from profiling.caveats import caveats

CONFIG = "explain"

Row = Annotated[int, Meta(ge=0)]
_SPLIT = {
    "queue_s": "queueing",
    "restore_s": "restore",
    "preemption_s": "preemption loss",
    "prefill_s": "prefill",
    "handoff_s": "hand-off",
}


class _Trace(Section, frozen=True):
    path: str | None


class _Keys(Section, frozen=True):
    run: str
    request: Row | None
    window_s: tuple[NonNegative, NonNegative] | None
    instances: Annotated[list[Row], Meta(min_length=1)] | None
    trace: _Trace
    out: str


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    keys = checked(values, _Keys)
    if keys.instances and not keys.window_s:
        raise InputError("instances needs window_s=[START,END]")
    run = rerun(Path(keys.run).expanduser(), keys.trace.path)
    tells = keys.request is not None or not keys.window_s
    out = output_folder(values, outputs.STORY if tells else {}, outputs.WINDOW if keys.window_s else {})
    print(f"{run.result.summary['source']}. A rerun gives the stored result.")
    print(*describe_setup(run.result.summary | caveats(run.config)), sep="\n")
    if tells:
        story = tell(run, latest_request(run) if keys.request is None else keys.request)
        write_json(out / "request.json", story)
        _print_story(story, "sessions" in run.result.summary)
        print(f"\nWrote {out / 'request.json'}")
    if keys.window_s:
        _write_window(run, *keys.window_s, keys.instances, out)


def _write_window(run: Rerun, start_s: float, end_s: float, instances: list[int] | None, out: Path) -> None:
    recording = record_window(run, start_s, end_s, instances)
    write_timeline(out / "timeline.json", recording, run)
    draw_window(usage(recording), run.result.summary).save(out / "window")
    print(f"Wrote {out / 'timeline.json'}, which Perfetto opens, and the figure in {out / 'window.png'}")


def _print_story(story: Story, has_sessions: bool) -> None:
    row = story.result
    size = f"{row['input_tokens']:,} prompt and {row['output_tokens']:,} output tokens"
    print(
        f"\nRequest {story.request}, of class {row['class']}, arrived at {row['arrival_s']:.3f} s with {size}."
    )
    if has_sessions:
        print(f"It is turn {row['turn']} of session {row['session']}.")
    print("It met its SLO." if row["met_slo"] else f"It missed its SLO. Cause: {row['cause']}.")
    if story.to_first_token:
        split = ", ".join(f"{name} {row[key]:.3f}" for key, name in _SPLIT.items() if key in row)
        print(f"\nTTFT {row['ttft_s']:.3f} s, for a target of {row['ttft_slo_s']:.3f} s: {split}.")
        _print_parts(story.to_first_token)
    if story.ahead:
        print(f"\nWhile it waited, {story.ahead_requests:,} other prefills ran. The most went to:")
        for each in story.ahead:
            print(
                f"  {each.computed_tokens:>9,} tokens  request {each.request}, a prompt of {each.input_tokens:,}"
            )
    if story.after_first_token:
        print(f"\nTPOT {1e3 * row['tpot_s']:.1f} ms, for a target of {1e3 * row['tpot_slo_s']:.1f} ms.")
        _print_parts(story.after_first_token)
    _print_decisions(story, row)


def _print_parts(parts: Sequence[Part]) -> None:
    total_s = sum(part.time_s for part in parts)
    for instance, own in groupby(parts, lambda part: part.instance):
        if parts[0].instance != parts[-1].instance:
            print(f"  At {'prefiller' if instance == parts[0].instance else 'decoder'} {instance}:")
        for part in own:
            what = f"{part.phase}: {part.meanwhile}" if part.meanwhile else part.phase
            print(f"  {part.time_s:>9.3f} s {part.time_s / total_s:>4.0%}  {what}")


def _print_decisions(story: Story, row: dict[str, Any]) -> None:
    print(f"\n  {'after (s)':>9}  {'budget (s)':>10}  decision")
    for each in story.decisions:
        budget = "" if each.budget_s is None else f"{each.budget_s:.3f}"
        print(f"  {each.time_s - row['arrival_s']:>9.3f}  {budget:>10}  {each.action}: {each.detail}")
