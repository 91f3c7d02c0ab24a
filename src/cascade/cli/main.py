"""`cascade COMMAND KEY=VALUE ...`"""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from cascade.errors import InputError

# Each is the `main` of the module of its name, imported only when it runs.
COMMANDS = {
    "simulate": "run one policy on a trace, and write requests.parquet, summary.json and manifest.json",
    "compare": "run several policies on one trace, print them side by side and draw them",
    "plan": "find the fewest instances and the highest rate that meet the SLOs, by policy and GPU type",
    "explain": "show where one request's time went, or write a run's timeline for Perfetto",
    "trace": "print a trace's row of Table II and its ideal hit ratio",
    "profile": "time a real vLLM engine's steps and transfers, for use as hardware.profile",
    "replay": "send a trace to a live OpenAI-compatible server, and write the files of `simulate`",
    "ttca": "time to correct answer, from a log of attempts",
    "route": "route requests among vLLM servers with LAAR or a baseline, as Envoy's Endpoint Picker",
    "fetch": "download the public traces",
    "init": "lay out the Snakemake pipeline in a folder: cascade init DIR",
}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    return guarded(lambda: _run(name, overrides))


def guarded(work: Callable[[], None]) -> int:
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
        work()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _run(name: str, overrides: list[str]) -> None:
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    command = import_module(f"cascade.cli.commands.{name}")
    if {"-h", "--help"} & set(overrides):
        from cascade.config.compose import compose, to_override
        from cascade.config.schema import flatten

        print(f"usage: cascade {name} [KEY=VALUE ...]\n\n{command.__doc__}\n\nKeys and their defaults:")
        for key, value in flatten(compose(command.CONFIG, [])):
            print(f"  {to_override(key, value)}")
    else:
        command.main(overrides)


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {purpose}" for name, purpose in COMMANDS.items())
    return f"usage: cascade COMMAND [KEY=VALUE ...]\n\n{commands}\n\n`cascade COMMAND --help` lists the keys."
