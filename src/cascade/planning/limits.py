"""How busy a fleet is, and what keeps it from being smaller."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cascade.planning.demand import Demand
from cascade.planning.fleet import Fleet
from cascade.planning.notes import shortfall
from cascade.planning.search import Summary
from cascade.simulation import simulate
from profiling.systems import load_system

_MOST_STEPS = 2_000_000  # to log, at a few hundred bytes each
_FULL_KV_CACHE = 0.95
_LIFT = 16  # times a limit, so that it no longer binds
NOTHING_BINDS = (
    "One instance is enough, so nothing binds.",
    "Only a narrower or a cheaper GPU would cost less.",
)
_ADVICE = {
    "tpot": (
        "the time between tokens",
        "A smaller token budget or fewer slots shorten the steps, and so do wider instances. "
        "Otherwise loosen slo.tpot_s.",
    ),
    "prefill": (
        "the time that a prompt takes to compute",
        "A larger token budget, wider instances or a faster GPU shorten it. Otherwise loosen slo.ttft_s.",
    ),
    "kv_cache": (
        "the KV cache in HBM",
        "hardware.kv_cache_dtype=fp8, narrower weights or wider instances leave more room.",
    ),
    "slots": ("the slots", "Raise engine.max_seqs, if the TPOT target leaves room."),
    "queueing": (
        "compute, as prompts wait for a step with room",
        "A larger token budget helps if the TPOT target leaves room. Otherwise it takes narrower weights, "
        "a faster GPU or a looser slo.ttft_s.",
    ),
    "restore": ("restores from the pools", "Faster links help: memory.dram_gb_s and memory.nvme_gb_s."),
    "handoff": ("the hand-off to the decoders", "A faster link helps: cluster.kv_link_gb_s."),
    "rejected": ("the longest requests, which do not fit", "They need more HBM, or a longer context."),
}


class Utilization(NamedTuple):
    """Of one pool of instances. Each is a share, and the means are over time and instances."""

    busy: float  # of the time, in steps
    prefilling: float  # of the time, in steps that hold a prompt's tokens
    slots_mean: float
    slots_full: float  # of the time
    kv_cache_mean: float
    kv_cache_full: float  # of the time


def utilization(fleet: Fleet, summary: Summary, demand: Demand) -> dict[str, Utilization]:
    """Simulate the fleet again with its steps logged. Of a very long run, only the first part is."""
    config = fleet.config
    if (share := _MOST_STEPS / max(summary["steps"], 1)) < 1:
        load = replace(
            config.load, duration_s=share * (config.load.warmup_s + summary["span_s"]), warmup_s=0.0
        )
        config = config.changed({"load": load})
    steps = simulate(config, load_system(config), demand.trace, demand.slos).steps
    span_s, is_prefiller = steps.end_s.max() - steps.start_s.min(), steps.instance >= fleet.instances
    pools = {"instances": (steps, fleet.instances, config)}
    if fleet.prefill_instances:
        pools = {
            "decoders": (steps[~is_prefiller], fleet.instances, config),
            "prefillers": (steps[is_prefiller], fleet.prefill_instances, config.prefiller()),
        }
    found = {}
    for name, (rows, count, own) in pools.items():
        slots, kv_cache = rows.running / own.engine.slots, rows.kv_cache_usage
        shares = (1, rows.prefill_tokens > 0, slots, slots >= 1, kv_cache, kv_cache >= _FULL_KV_CACHE)
        weights = (rows.end_s - rows.start_s) / (count * span_s)
        found[name] = Utilization(*(float(np.sum(weights * each)) for each in shares))
    return found


def what_binds(best: Fleet, smaller: Fleet, summary: Summary, demand: Demand) -> tuple[str, str]:
    """Return what fails first, and what to change. `summary` is of `smaller`, the next fleet down from the best."""
    causes = summary["violations_by_largest_cause"]
    cause = max(causes, key=causes.get) if any(causes.values()) else "queueing"
    if demand.targets.met_by(summary, shedding=True):  # only the p99 TTFT fails
        cause = "queueing"
    if cause in ("queueing", "preemption"):
        cause = _what_they_wait_for(smaller, summary, demand)
    limit, advice = _ADVICE[cause]
    if "token budget" in advice and best.config.policy.max_token_budget:
        advice += " This policy sizes its own steps, so its token budget is policy.max_token_budget."
    is_narrower = smaller.design != best.design
    step = f"at width {smaller.design.tensor_parallel}" if is_narrower else "with one instance fewer"
    return f"What binds is {limit}: {step}, {shortfall(summary, demand.targets)}.", advice


def _what_they_wait_for(fleet: Fleet, summary: Summary, demand: Demand) -> str:
    """Lift the limit on the KV cache, and then that on slots. If neither helps much, it is compute."""
    config, system = fleet.config, load_system(fleet.config)
    prefiller = system.prefiller and system.prefiller._replace(hbm_tokens=_LIFT * system.prefiller.hbm_tokens)
    lifted = {
        "kv_cache": (config, system._replace(hbm_tokens=_LIFT * system.hbm_tokens, prefiller=prefiller)),
        "slots": (config.changed({"engine.max_seqs": _LIFT * config.engine.max_seqs}), system),
    }
    strains = {
        name: demand.targets.strain(simulate(*each, demand.trace, demand.slos).summary)
        for name, each in lifted.items()
    }
    # A limit binds if lifting it takes the fleet at least halfway to the rule, which is at a strain of 1.
    strains["queueing"] = (demand.targets.strain(summary) + 1) / 2
    return min(strains, key=strains.__getitem__)
