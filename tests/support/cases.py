"""Small simulations with round numbers, for tests that are worked out by hand."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cascade.files import sha256
from cascade.policy.budget import Estimator
from cascade.resolve import resolve, to_config
from cascade.results.slo import Slo
from cascade.sim.engine import Engine
from cascade.sim.step_time import StepTime
from cascade.sim.system import System
from cascade.traces.block_ids import tree_from_ids
from cascade.traces.trace import Trace, number_by_first_use
from cascade.traces.tree import compact_tree

POLICIES = ("fcfs", "edf", "sjf", "fcfs_prefetch", "edf_demote", "cascade_literal", "cascade", "cascade_plus")
BASELINES = ("qoserve", "lars", "vtc", "continuum")
EVERY_RULE = Path(__file__).with_name("every_rule.py")


@dataclass
class Req:
    arrival_s: float
    input_tokens: int
    output_tokens: int = 1
    slo_s: float = 100.0
    ids: tuple = ()  # of its first 16-token blocks; the rest are its own
    session: int | None = None
    tenant: str | None = None


def reply_blocks(r):
    """How many of its ids lie past its prompt, in its reply."""
    return max(min(len(r.ids), (r.input_tokens + r.output_tokens - 1) // 16) - r.input_tokens // 16, 0)


def make_tree(requests):
    def tree_of(requests, tokens):
        ids = [
            np.array(r.ids[: count // 16], np.int64).tobytes()
            for r, count in zip(requests, tokens, strict=True)
        ]
        return tree_from_ids(ids, tokens, 16)

    inputs, longer = (
        [r.input_tokens for r in requests],
        [r.input_tokens + 16 * reply_blocks(r) for r in requests],
    )
    if inputs == longer:
        return tree_of(requests, inputs)
    both = tree_of(requests * 2, inputs + longer)
    leaf, reply_leaf = np.split(both.leaf, 2)
    return compact_tree(both.parent, both.blocks, leaf, np.where(np.equal(inputs, longer), leaf, reply_leaf))


def make_trace(requests):
    """Each TTFT target is a class."""
    inputs, slos_s = [r.input_tokens for r in requests], sorted({r.slo_s for r in requests})
    sessions = [-1 - row if r.session is None else r.session for row, r in enumerate(requests)]
    tenants = sorted({r.tenant for r in requests} - {None})
    return Trace(
        name="case",
        arrival_s=np.array([r.arrival_s for r in requests], float),
        input_tokens=np.array(inputs),
        output_tokens=np.array([r.output_tokens for r in requests]),
        class_id=np.array([slos_s.index(r.slo_s) for r in requests], np.int32),
        conversation=number_by_first_use(np.array(sessions)),
        tree=make_tree(requests),
        classes=tuple(f"{slo_s} s" for slo_s in slos_s),
        synthetic=False,
        checksums={},
        tenant_id=np.array([tenants.index(r.tenant) for r in requests], np.int32) if tenants else None,
        tenants=tuple(tenants),
    )


def make_slos(requests, tpot_slo_s=math.inf):
    return [Slo(slo_s, tpot_slo_s) for slo_s in sorted({r.slo_s for r in requests})]


def own_policy(path=Path(__file__).parents[2] / "examples/short_first.py"):
    return {"path": str(path), "checksum": sha256(path)}


@cache
def _composed(policy):
    return to_config(resolve("config", [f"policy={policy}"]))


def make_config(name="fcfs", seed=0, **sections):
    """One instance, 100 tokens a step and no pools. A block takes 2 ms from DRAM and 8 ms from NVMe."""
    config = replace(_composed(name), seed=seed)
    links = {"dram_gb_s": 8, "nvme_gb_s": 2, "dram_latency_ms": 1, "nvme_latency_ms": 5}
    defaults = {
        "cluster": {"instances": 1},
        "engine": {"token_budget": 100},
        "memory": {"dram_gb": 0, "nvme_gb": 0, **links},
    }
    for changes in (defaults, sections):
        for section, values in changes.items():
            config = replace(config, **{section: replace(getattr(config, section), **values)})
    return config


def make_system(config, **changes):
    """A step takes 1 ms a token, which the estimator knows exactly. A token's KV is 1 MB."""
    prefiller = make_system(config.prefiller(), **changes) if config.cluster.prefill_instances else None
    return System(
        step_time=StepTime(source="assumed", knots_tokens=(0, 1000), base_ms=(0.0, 1000.0)),
        estimator=Estimator((0.0, 0.0, 0.001, 0.0, 0.0, 0.0), config.engine.token_budget, 0, 0, 1.0),
        kv_bytes_per_token=10**6,
        hbm_tokens=config.memory.hbm_tokens or 10**6,
        context_tokens=10**5,
        prefiller=prefiller,
    )._replace(**changes)


def run_case(requests, name="fcfs", system=None, tpot_slo_s=math.inf, **sections):
    """The requests' records, with `ttft_ms`, and the first instance's."""
    config = make_config(name, **sections)
    system, slos = make_system(config, **(system or {})), make_slos(requests, tpot_slo_s)
    engine = Engine.from_config(config, system, make_trace(requests), slos).run()
    return outcomes(engine), engine.instances[0]


def outcomes(engine):
    frame = pd.DataFrame(np.asarray(engine.requests))
    frame["ttft_ms"] = (1e3 * (frame.first_token_s - frame.sent_s)).round(6)
    for name in ("sent", "finish", "queue", "restore", "preemption", "prefill", "handoff"):
        frame[f"{name}_ms"] = (1e3 * frame[f"{name}_s"]).round(6)
    return frame
