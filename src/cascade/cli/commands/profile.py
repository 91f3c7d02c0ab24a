"""Profile a real vLLM engine. For example: cascade profile server.model=MODEL engine.token_budget=512

It starts the server itself. Give the result to any other command as hardware.profile=OUT/profile.json.
"""

from cascade.cli.printing import print_table
from cascade.config import outputs
from cascade.config.compose import checked, compose, output_folder
from cascade.config.schema import Seed
from cascade.files import write_json
from cascade.live.server import LiveEngine
from profiling.live import profile_engine
from profiling.step_fit import fit_step_time

CONFIG = "profile"


def main(overrides: list[str]) -> None:
    values = compose(CONFIG, overrides)
    live = checked({key: values[key] for key in LiveEngine.__struct_fields__}, LiveEngine)
    seed = checked(values["seed"], Seed, "seed")
    out = output_folder(values, outputs.PROFILE)
    print(f"Profiling {live.server.model}; the server's log is {out / 'server.log'}")
    profile = profile_engine(live, seed, out)
    fitted = fit_step_time(profile)
    write_json(out / "profile.json", profile)
    numbers = {key: value for key, value in profile.settings().items() if isinstance(value, float)}
    print(f"Step times {fitted.source}.\n")
    print_table(
        {"measured": {"steps": len(profile.step_ms), "heldout_error": fitted.heldout_error, **numbers}}
    )
    print(f"Wrote {out / 'profile.json'}")
