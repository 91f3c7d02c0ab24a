"""Runs Dynamo replay once, in its own environment: `python dynamo_driver.py ARGUMENTS.json SUMMARY.json`."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    from dynamo.replay import run_trace_replay

    report = run_trace_replay(**json.loads(Path(sys.argv[1]).read_text()))
    Path(sys.argv[2]).write_text(json.dumps(report.summary))
