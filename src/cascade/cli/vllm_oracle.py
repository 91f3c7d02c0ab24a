"""Compare the simulator with vLLM's real scheduler. It writes a verdict as JSON, and exits with 1 on a miss."""

import argparse
import sys
from pathlib import Path

from analysis.validation.oracles.vllm_cases import POLICIES, STATEFUL
from analysis.validation.oracles.vllm_scheduler import check
from cascade.errors import InputError
from cascade.files import write_json
from cascade.resolve import resolve, to_config


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m cascade.cli.vllm_oracle", description=__doc__)
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("pythons", type=Path, nargs="+", help="the Python of each vLLM environment")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", type=Path, help="a policy file to compare as well")
    arguments = parser.parse_args()
    overrides = {name: [f"policy={name}"] for name in POLICIES} | STATEFUL
    configs = {name: to_config(resolve("config", each)) for name, each in overrides.items()}
    try:
        if arguments.policy:
            configs["own"] = to_config(resolve("config", [f"policy.path={arguments.policy}"]))
        verdict = check(configs, arguments.pythons, arguments.seed)
    except InputError as error:
        sys.exit(f"error: {error}")
    write_json(arguments.out, verdict)
    for release, parts in verdict["vllm"].items():
        for part, rows in parts.items():
            for name, row in rows.items():
                figures = ", ".join(f"{key} {value}" for key, value in row.items() if key != "passed")
                print("ok  " if row["passed"] else "MISS", f"vLLM {release}, {part}, {name}: {figures}")
    sys.exit(0 if verdict["passed"] else 1)


if __name__ == "__main__":
    main()
