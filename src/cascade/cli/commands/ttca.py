"""Time to correct answer, from a log of attempts. For example: cascade ttca attempts=log.csv out=results/ttca

The log has the columns request_id, attempt, model, latency_s and correct.
"""

from pathlib import Path

from analysis.studies.laar.attempts import read_attempts
from analysis.studies.laar.design import Resamples
from analysis.studies.laar.metrics import CONFIDENCE, summarize
from cascade.cli.printing import print_table
from cascade.config import outputs
from cascade.config.compose import checked, compose, output_folder
from cascade.config.schema import Count, DecimalMark, Section, Seed
from cascade.errors import InputError
from cascade.files import sha256, write_json

CONFIG = "ttca"


class _Settings(Section, frozen=True):
    attempts: str | None
    decimal_mark: DecimalMark | None
    max_attempts: Count
    resamples: Resamples
    seed: Seed
    out: str


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    settings = checked(values, _Settings)
    if settings.attempts is None:
        raise InputError("name the log of attempts: attempts=FILE")
    path = Path(settings.attempts).expanduser()
    log = read_attempts(path, settings.decimal_mark)
    summary = summarize(log, settings.max_attempts, settings.resamples, settings.seed)
    file = output_folder(values, outputs.TTCA) / "summary.json"
    write_json(file, summary | {"attempts_sha256": sha256(path)})

    print("{requests} requests, {censored} of them censored: never answered correctly.".format(**summary))
    if summary["censored_early"]:
        print("{censored_early} gave up before attempt {max_attempts}, which looks fast.".format(**summary))
    if summary["ignored_attempts"]:
        print("Left out {ignored_attempts} attempts after a correct answer or the limit.".format(**summary))
    keys = ("mean_ttca_s", "success_rate")
    low, high = zip(summary["mean_ttca_interval_s"], summary["success_rate_interval"], strict=True)
    ends = {f"{CONFIDENCE:.0%} from": low, "to": high}
    print_table(
        {"all": {key: summary[key] for key in keys}}
        | {name: dict(zip(keys, end, strict=True)) for name, end in ends.items()}
    )
    print()
    print_table(
        {key: {f"by attempt {row['attempt']}": row[key] for row in summary["by_attempt"]} for key in keys}
    )
    print(f"Wrote {file}")
