"""The engine's time under a user's rules, beside the built-in policy that makes the same decisions."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from cascade.resolve import resolve, to_config
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

ROUNDS, MAX_RATIO = 3, 1.5
# Cascade's own four rules, so that only the way of calling them differs.
RULES = """
def order(request): return request.latest_start_s
def demote(request, budget_s): return budget_s <= 0
def restore(request, budget_s): return budget_s
def victim(request, budget_s): return budget_s
"""
# Past capacity, where queues are long and the rules are asked most.
SETTINGS = ["trace=mixed", "model=qwen25_72b", "policy=cascade", "cluster.instances=7"]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mine.py")
        path.write_text(RULES)
        configs = [to_config(resolve("config", SETTINGS + more)) for more in ([], [f"policy.path={path}"])]
        system, trace = load_system(configs[0]), load_workload(configs[0].trace, configs[0].seed)
        times_s = []
        for _ in range(ROUNDS + 1):  # the first compiles
            built_in, own = (simulate(config, system, trace) for config in configs)
            if not own.requests.equals(built_in.requests):
                sys.exit("The two policies made different decisions.")
            times_s.append([each.manifest["timings"]["engine_cpu_s"] for each in (built_in, own)])
    built_in_s, own_s = map(median, zip(*times_s[1:], strict=True))
    ratio = own_s / built_in_s
    missed = " MISSED" if ratio > MAX_RATIO else ""
    print(
        f"Own rules {own_s:.2f} CPU-s, built-in {built_in_s:.2f}: {ratio:.2f}× (at most {MAX_RATIO}×){missed}"
    )
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
