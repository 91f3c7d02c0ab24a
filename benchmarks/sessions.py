"""Weka's agent sessions on 8 instances with three tiers, and ten times as many. See docs/performance.md."""

import gzip
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import measure

FACTOR, ROUNDS = 10, 3
MAX_CPU_S, MAX_MB, MAX_TIME_RATIO = 5, 1000, 13
KEYS = ("model=llama3_70b", "cluster.instances=8")


def write_copies(source: Path, path: Path, copies: int) -> None:
    """Ids are local to a session, so copies under other names share nothing."""
    with gzip.open(source, "rt") as lines, gzip.open(path, "wt", compresslevel=1) as out:
        for line in lines:
            name = json.dumps(json.loads(line)["id"])
            out.writelines(line.replace(name, f'{name[:-1]}-{copy}"', 1) for copy in range(copies))


def first_read(path: Path) -> tuple[float, float, float]:
    """The sessions, CPU time and peak memory of a whole process, on a file that the cache has never seen."""
    for file in Path(os.environ["CASCADE_CACHE"], "traces").glob("*"):
        file.unlink()
    out = path.with_name("out")
    cost = measure([sys.executable, "-m", "cascade", "simulate", *KEYS, f"trace.path={path}", f"out={out}"])
    return json.loads((out / "summary.json").read_text())["sessions"], *cost


def main() -> int:
    source = Path(os.environ.get("CASCADE_TRACES", "data/traces"), "weka/sessions.jsonl.gz")
    if not source.is_file():
        print(f"There is no {source}, so sessions are not timed.")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CASCADE_CACHE"] = f"{folder}/cache"
        paths = [Path(folder, f"{copies}.jsonl.gz") for copies in (1, FACTOR)]
        for copies, path in zip((1, FACTOR), paths, strict=True):
            write_copies(source, path, copies)
        first_read(paths[0])  # compiles the engine and fits the model
        costs = [[first_read(path) for path in paths] for _ in range(ROUNDS)]
    small, large = ([median(each) for each in zip(*runs, strict=True)] for runs in zip(*costs, strict=True))
    for sessions, cpu_s, peak_mb in (small, large):
        print(f"{sessions:>6,.0f} sessions: {cpu_s:.2f} CPU-s, {peak_mb:,.0f} MB")
    checks = [
        ("CPU-s", small[1], MAX_CPU_S),
        ("MB", small[2], MAX_MB),
        ("Times as long", large[1] / small[1], MAX_TIME_RATIO),
    ]
    for name, value, most in checks:
        print(f"{name}: {value:,.1f} (at most {most:,}){'' if value <= most else ' MISSED'}")
    return int(any(value > most for _, value, most in checks))


if __name__ == "__main__":
    sys.exit(main())
