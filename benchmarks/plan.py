"""What a plan costs, and whether a search's answer is the cheapest. docs/planning.md has the method and the figures.

`python benchmarks/plan.py search` runs only the search, and `python benchmarks/plan.py MODEL ...` only plain plans.
"""

import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
from speed import measure

import cascade
from cascade.config.compose import compose
from cascade.files import cache_dir

MODELS = ("qwen25_72b", "llama3_70b", "llama3_405b")
TARGET = 25

OWN_KEYS = ("trace=azure", "model.config=Qwen3-32B", "slo.ttft_s=2", "slo.tpot_s=0.05")
PRICES = {"h100": 2.5, "h200": 3.5}
VLLM_TOKEN_BUDGET, VLLM_MAX_SEQS = 8192, 1024  # on both GPUs
SEARCH_TARGET_S = 300

Point = dict[str, Any]


def cpu_s(*arguments: str) -> float:
    return measure([sys.executable, "-m", "cascade", *arguments])[0]


def plain_plans_miss(models: list[str]) -> bool:
    worst = 0.0
    for model in models:
        with tempfile.TemporaryDirectory() as out:
            keys = ("trace=mixed", f"model={model}", f"out={out}")
            cpu_s("simulate", *keys)  # warms the caches
            simulate_s, plan_s = cpu_s("simulate", *keys), cpu_s("plan", *keys)
            (option,) = json.loads(Path(out, "plan.json").read_text())["options"]
        print(
            f"{model}: a plan runs {option['simulations']} simulations in {plan_s:.1f} CPU-s, "
            f"{plan_s / simulate_s:.1f}× the {simulate_s:.1f} CPU-s of `cascade simulate`"
        )
        worst = max(worst, option["simulations"], plan_s / simulate_s)
    print(f"The most by either count: {worst:.1f} (target {TARGET}){missed(worst > TARGET)}")
    return worst > TARGET


def search_misses() -> bool:
    try:
        cascade.simulate(*OWN_KEYS, "hardware=linear")  # reads the trace and compiles the engine
    except cascade.InputError as error:
        print(f"The search was not measured: {error}")
        return False
    with tempfile.TemporaryDirectory() as out:
        start_without_fits(Path(out, "cache"))
        gpus, prices = ",".join(PRICES), ",".join(map(str, PRICES.values()))
        keys = ("search=all", "preset=vllm", f"gpus=[{gpus}]", f"prices=[{prices}]", f"out={out}")
        search_s = cpu_s("plan", *OWN_KEYS, *keys)
        plan = json.loads(Path(out, "plan.json").read_text())
        best, slow = plan["best"], search_s > SEARCH_TARGET_S
        print(
            f"The search of {plan['search']['designs']:,} designs takes {search_s:.0f} CPU-s with its fits "
            f"(target {SEARCH_TARGET_S}){missed(slow)}, and {plan['search']['simulations']:,} simulations. "
            f"It answers {best['label']}, at {best['cost_per_hour']:g} an hour.",
            flush=True,
        )
        again = cascade.simulate(*OWN_KEYS, *best["overrides"]).summary
        print(
            f"Simulated again, its worst bin attains {again['worst_bin_attainment']:.1%}{missed(not meets(again))}"
        )

        points = list(cheaper_points(best["cost_per_hour"]))
        summaries = joblib.Parallel(-1)(joblib.delayed(summary_of)(point) for point in points)
    cheaper = [point for point, summary in zip(points, summaries, strict=True) if meets(summary)]
    nearest = max((summary["worst_bin_attainment"] for summary in summaries), default=0)
    print(
        f"Of the grid's {len(points):,} cheaper points, {len(cheaper)} meet the rule{missed(bool(cheaper))}. "
        f"The nearest attains {nearest:.1%}.",
        *cheaper[:5],
        sep="\n",
    )
    return slow or not meets(again) or bool(cheaper)


def start_without_fits(cache: Path) -> None:
    """Use a cache with the compiled engine and the trace, but none of the fits, which are a part of the search."""
    cache.mkdir()
    for entry in cache_dir().iterdir():
        if entry.name != "fits":
            (cache / entry.name).symlink_to(entry.absolute())
    os.environ["CASCADE_CACHE"] = str(cache)


def cheaper_points(cost_per_hour: float) -> Iterator[Point]:
    """Every design of the grid, at every size that costs less. It shares no code and no assumption with the search."""
    grid = compose("plan", [])["grid"]
    budgets, widths = {*grid["token_budget"], VLLM_TOKEN_BUDGET}, grid["tensor_parallel"]
    engines = {(each, min(seqs, each)) for each in budgets for seqs in (*grid["max_seqs"], VLLM_MAX_SEQS)}
    for (gpu, price), width, policy in itertools.product(PRICES.items(), widths, grid["policies"]):
        counts = range(1, int(cost_per_hour / price) + 1)
        layouts = [(0, width), *itertools.product(counts, [each for each in widths if each <= width])]
        for instances, (prefillers, prefill_width) in itertools.product(counts, layouts):
            if (instances * width + prefillers * prefill_width) * price >= cost_per_hour:
                continue
            routers = grid["router"] if instances + prefillers > 1 else grid["router"][:1]
            for (budget, seqs), router in itertools.product(sorted(engines), routers):
                if prefillers and budget != VLLM_TOKEN_BUDGET:  # separate pools keep vLLM's
                    continue
                yield {
                    "hardware": gpu,
                    "policy": policy,
                    "model": {"tensor_parallel": width},
                    "engine": {"token_budget": budget, "max_seqs": seqs},
                    "cluster": {
                        "instances": instances,
                        "router": router,
                        "prefill_instances": prefillers,
                        "prefill_tensor_parallel": prefill_width if prefillers else None,
                    },
                }


def summary_of(point: Point) -> dict[str, Any]:
    return cascade.simulate(*OWN_KEYS, "preset=vllm", **point).summary


def meets(summary: dict[str, Any]) -> bool:
    return bool(summary["worst_bin_attainment"] >= 0.9 and summary["ttft_p99_s"] <= 60)


def missed(is_missed: bool) -> str:
    return " MISSED" if is_missed else ""


def main() -> int:
    names = sys.argv[1:] or [*MODELS, "search"]
    models = [name for name in names if name != "search"]
    misses = [bool(models) and plain_plans_miss(models), "search" in names and search_misses()]
    return int(any(misses))


if __name__ == "__main__":
    sys.exit(main())
