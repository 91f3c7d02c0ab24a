"""That the oracle's comparisons can fail. `snakemake oracles` runs them against vLLM."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from analysis.validation.oracles.vllm_cases import (
    PACED,
    SESSIONS,
    STATEFUL,
    TIGHT,
    comparisons,
    window_comparisons,
)
from analysis.validation.oracles.vllm_scheduler import (
    compare_fit,
    compare_held_blocks,
    compare_steps,
    compare_totals,
    run_vllm,
    simulated_batches,
)
from cascade.errors import InputError
from cascade.live.virtual_case import Run
from cascade.resolve import resolve, to_config
from support.cases import make_config


def tight(requests):
    return next(comparisons({"fcfs": make_config()}, TIGHT._replace(requests=requests), seed=0))


def own_run(case):
    """A case, and the simulator's own result in the form that vLLM's comes in."""
    sim = case.simulate(logged=True)
    times_s = [sim.requests[name].tolist() for name in ("first_token_s", "finish_s")]
    usage = sim.log().steps["hbm_held"][:-1].tolist()
    return case, Run(simulated_batches(sim), *times_s, usage, preemptions=int(sim.instances[0].preemptions))


def test_one_token_or_one_microsecond_is_a_miss():
    case, same = own_run(tight(5))
    batches = same.batches
    assert compare_steps(case, same)["passed"]
    assert not compare_steps(case, replace(same, batches=batches[:-1]))["passed"]
    assert not compare_steps(case, replace(same, finish_s=np.add(same.finish_s, 1e-6)))["passed"]
    changed = replace(same, batches=[batches[0] | {0: batches[0][0] + 1}, *batches[1:]])
    assert compare_steps(case, changed)["first_difference"]["step"] == 0


def test_other_totals_are_a_miss():
    case, same = own_run(tight(300))
    assert compare_totals(case, same)["passed"]
    assert not compare_totals(case, replace(same, preemptions=int(same.preemptions * 1.1) + 1))["passed"]
    assert not compare_totals(case, replace(same, first_token_s=np.add(same.first_token_s, 1)))["passed"]


def test_two_blocks_or_one_request_more_under_a_window_is_a_miss():
    case, same = own_run(next(window_comparisons(make_config(), 1)))
    assert compare_held_blocks(case, same)["passed"]
    assert compare_fit(case, same)["passed"]
    more = np.add(same.kv_cache_usage, 2 * 16 / case.system.hbm_tokens)
    assert not compare_held_blocks(case, replace(same, kv_cache_usage=more))["passed"]
    assert not compare_fit(case, replace(same, batches=[{0: 1, 1: 1}]))["passed"]


@pytest.mark.parametrize(
    ("scenario", "change"),
    [
        (SESSIONS, "keep_s=0"),
        (PACED, "tpot_share=0.9"),
        (PACED, "head_start=0"),
        (PACED, "max_tpot_miss_share=0"),
        (PACED, "guardband=3"),
    ],
)
def test_each_part_of_cascade_plus_changes_the_batches_that_are_compared(scenario, change):
    overrides = {"whole": [], "changed": [f"policy.{change}"]}
    configs = {
        name: to_config(resolve("config", STATEFUL["cascade_plus"] + each))
        for name, each in overrides.items()
    }
    whole, changed = comparisons(configs, scenario, seed=0)
    assert not compare_steps(whole, own_run(changed)[1])["passed"]


def test_a_missing_environment_names_the_command_that_builds_it():
    with pytest.raises(InputError, match="make vllm-env"):
        run_vllm(Path("absent/python"), [])
