"""The engine's time under a policy file, beside the built-in policy that makes the same decisions."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from cascade.resolve import resolve, to_config
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from profiling.systems import load_system

ROUNDS, MAX_RATIO = 5, 1.5
# Cascade's own four rules, so that only the way of calling them differs.
FOUR_RULES = """
def order(request): return request.latest_start_s
def demote(request, budget_s): return budget_s <= 0
def restore(request, budget_s): return budget_s
def victim(request, budget_s): return budget_s
"""
# Every kind of state and every hook. The counts are too small to change an answer, but keys must be asked again.
STATEFUL = """
class RequestState: deadline_s = 0.0
class TenantState: tokens = 0
class SessionState: turns = 0
class InstanceState: unfinished = 0
def route(request, instance): return instance.pending_tokens + request.input_tokens - instance.cached_tokens
def on_route(request, instance): request.session_state.turns += 1
def admit(request, budget_s): return request.instance.state.unfinished + request.session_state.turns < 10**9
def order(request): return request.state.deadline_s + request.tenant_state.tokens // 10**15
def demote(request, budget_s): return budget_s <= 0
def on_arrival(request):
    request.state.deadline_s = request.deadline_s
    request.instance.state.unfinished += 1
def on_start(request): request.tenant_state.tokens += request.input_tokens
def on_first_token(request): request.session_state.turns += 1
def on_finish(request):
    request.tenant_state.tokens += request.generated_tokens
    request.instance.state.unfinished -= 1
"""
# Past capacity, where queues are long and the rules are asked most.
MIXED = ["trace=mixed", "model=qwen25_72b", "cluster.instances=7"]
ONE_TENANT = ["trace=coder", "model=llama3_70b", "cluster.instances=1", "load.speedup=1.2"]


def compare(name: str, settings: list[str], built_in: list[str], own: list[str]) -> bool:
    """Print the median ratio of rounds in which the two run back to back, and return whether it is too high."""
    configs = [to_config(resolve("config", settings + more)) for more in (built_in, own)]
    system, trace = load_system(configs[0]), load_workload(configs[0].trace, configs[0].seed)
    times_s = []
    for _ in range(ROUNDS + 1):  # the first compiles
        first, second = (simulate(config, system, trace) for config in configs)
        if not second.requests.equals(first.requests):
            sys.exit(f"{name}: the two policies made different decisions.")
        times_s.append([each.manifest["timings"]["engine_cpu_s"] for each in (first, second)])
    built_in_s, own_s = map(median, zip(*times_s[1:], strict=True))
    ratio = median(second_s / first_s for first_s, second_s in times_s[1:])
    missed = " MISSED" if ratio > MAX_RATIO else ""
    print(f"{name} {own_s:.2f} CPU-s, built-in {built_in_s:.2f}: {ratio:.2f}× (at most {MAX_RATIO}×){missed}")
    return bool(missed)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        four, stateful = Path(folder, "four.py"), Path(folder, "stateful.py")
        four.write_text(FOUR_RULES)
        stateful.write_text(STATEFUL)
        missed = [
            compare("Four rules", [*MIXED, "policy=cascade"], [], [f"policy.path={four}"]),
            compare(
                "A stateful file",
                [*MIXED, "policy=edf_demote"],
                ["cluster.router=prefill_load"],
                [f"policy.path={stateful}"],
            ),
            compare("vtc", ONE_TENANT, ["policy=fcfs_prefetch", "policy.tenant_queues=true"], ["policy=vtc"]),
        ]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
