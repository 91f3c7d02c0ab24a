"""`cascade COMMAND KEY=VALUE ...`"""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from cascade.cli.pipes import outliving_the_reader
from cascade.config.folders import config_dirs, split_config_dirs
from cascade.errors import InputError

# Each is the `main` of the module of its name, imported only when it runs.
COMMANDS = {
    "simulate": "run one policy on a trace, and write requests.parquet, summary.json and manifest.json",
    "compare": "run several policies on one trace, print them side by side and draw them",
    "plan": "size a fleet for your SLOs; with search=all, find the cheapest and the commands that start it",
    "explain": "show where one request's time went, or write a run's timeline for Perfetto",
    "trace": "print a trace's row of Table II and its ideal hit ratio",
    "calibrate": "fit the simulator to benchmarks of your own server, for use as hardware.calibration",
    "profile": "time a real vLLM engine's steps and transfers, for use as hardware.profile",
    "replay": "send a trace to a live OpenAI-compatible server, and write the files of `simulate`",
    "ttca": "time to correct answer, from a log of attempts",
    "route": "route requests among vLLM servers with LAAR or a baseline, as Envoy's Endpoint Picker",
    "fetch": "download the public traces",
    "init": "lay out the Snakemake pipeline in a folder: cascade init DIR",
}
_FLAGS = """`cascade COMMAND --help` says what each key means.
`cascade simulate --multirun a=1,2 b=3,4` runs a grid.
`--config-dir DIR` adds a folder of your own config files, beside ./conf."""
_MULTIRUN, _HELP = ("-m", "--multirun"), ("-h", "--help")


@outliving_the_reader()
def main(arguments: Sequence[str] | None = None) -> int:
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in _HELP:
        print(_usage())
        return 0
    return guarded(lambda: _run(name, overrides))


def guarded(work: Callable[[], int | None]) -> int:
    """Run a command, and turn what the user can mend into a message and an exit status."""
    # We do next to no linear algebra, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that live to the end. Collecting them, then and at exit, is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("cascade")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        return work() or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)


def _run(name: str, arguments: list[str]) -> int | None:
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    folders, arguments = split_config_dirs(arguments)
    overrides = [each for each in arguments if each not in (*_MULTIRUN, *_HELP)]
    for flag in (each for each in overrides if each.startswith("-")):
        raise InputError(f"unknown flag {flag}; keys are given as KEY=VALUE, which --help lists")
    is_multirun = any(flag in arguments for flag in _MULTIRUN)
    if is_multirun and name != "simulate":
        raise InputError("only `cascade simulate` takes --multirun")
    command = import_module("cascade.cli.multirun" if is_multirun else f"cascade.cli.commands.{name}")
    with config_dirs(folders):
        if not any(flag in arguments for flag in _HELP):
            status: int | None = command.main(overrides)
            return status
        from cascade.cli.help import print_help

        print_help(name, command, overrides)
    return None


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {purpose}" for name, purpose in COMMANDS.items())
    return f"usage: cascade COMMAND [KEY=VALUE ...]\n\n{commands}\n\n{_FLAGS}"
