"""Compare policies on one trace. For example: cascade compare policies=[fcfs,cascade] cluster.instances=8

policy.KEY=VALUE changes only the policy that `policy` names, so the baselines stay as they are.
A policy of your own, from policy.path or your conf/ folder, is added to the list.
The list may name policy files too: policies=[fcfs,mine.py,other.py]
"""

import pandas as pd

from analysis.report.comparison import draw_comparison
from cascade.cli.printing import print_summaries
from cascade.config import outputs
from cascade.config.compose import checked, choices_of, output_folder, policies_named
from cascade.config.folders import built_in
from cascade.errors import InputError
from cascade.resolve import resolve, resolve_policy, to_config
from cascade.simulation import simulate
from cascade.traces.workloads import load_workload
from profiling.caveats import with_caveats
from profiling.systems import load_system

CONFIG = "compare"


def main(overrides: list[str]) -> None:
    values = resolve(CONFIG, overrides)
    config = to_config(values)
    names = checked(values["policies"], list[str], "policies")
    if not names:
        raise InputError("policies is empty; try policies=[fcfs,cascade]")
    if config.policy.path or config.policy.name in set(choices_of("policy")) - set(built_in("policy")):
        names.append(config.policy.name)
    policies = [resolve_policy(each, config) for each in policies_named(names, config.policy)]
    trace = load_workload(config.trace, config.seed, needs_times=config.load.needs_times)
    trace.print_notes()
    out = output_folder(values, outputs.figure("compare"))
    for policy in policies:
        outputs.check_outputs(out / policy.name, outputs.COMPARED)
    summaries = []
    for policy in policies:
        own = config.changed({"policy": policy})  # its largest step decides the KV cache's size
        result = with_caveats(simulate(own, load_system(own), trace), config)
        result.write(out / policy.name)
        summaries.append(result.summary)
    print_summaries(summaries)
    draw_comparison(pd.json_normalize(summaries)).save(out / "compare")
    print(f"Wrote {out}, with the figure in {out / 'compare.png'}")
