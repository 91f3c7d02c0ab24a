"""What one plan on Mixed costs, beside one simulation. docs/planning.md has the method and the figures."""

import json
import sys
import tempfile
from pathlib import Path

from speed import measure

MODELS = ("qwen25_72b", "llama3_70b", "llama3_405b")
TARGET = 25


def cpu_s(command: str, model: str, out: Path) -> float:
    return measure([sys.executable, "-m", "cascade", command, "trace=mixed", f"model={model}", f"out={out}"])[
        0
    ]


def main() -> int:
    worst = 0.0
    for model in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder)
            cpu_s("simulate", model, out)  # warms the caches
            simulate_s, plan_s = cpu_s("simulate", model, out), cpu_s("plan", model, out)
            (option,) = json.loads((out / "plan.json").read_text())["options"]
        print(
            f"{model}: a plan runs {option['simulations']} simulations in {plan_s:.1f} CPU-s, "
            f"{plan_s / simulate_s:.1f}× the {simulate_s:.1f} CPU-s of `cascade simulate`"
        )
        worst = max(worst, option["simulations"], plan_s / simulate_s)
    print(f"The most by either count: {worst:.1f} (target {TARGET}){'' if worst <= TARGET else ' MISSED'}")
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
