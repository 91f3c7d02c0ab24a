"""What the models, the traces and the estimator are like, apart from any comparison of policies."""

import numpy as np
import pandas as pd

from cascade.config.schema import Config
from cascade.policy import restore
from cascade.results.slo import derived
from cascade.sim.system import System
from cascade.traces.trace import Trace
from profiling.estimator_fit import accuracy, regimes, run_without_slos

_LONG_PROMPT_TOKENS = 65_536
_CACHED_SHARES = (0.25, 0.5, 0.75)
_POINTS_A_REGIME = 1000


def system_row(config: Config, system: System) -> dict[str, object]:
    model, hardware = config.model, config.hardware
    return {
        "weights": hardware.weight_dtype,
        "kv_cache": hardware.kv_cache_dtype,
        "gpu": hardware.name,
        "tensor_parallel": model.tensor_parallel,
        "attention": "MHA" if model.kv_heads == model.heads else "GQA",
        "kv_bytes_per_token": system.kv_bytes_per_token,
        "hbm_tokens": system.hbm_tokens,
        "step_time_error": system.step_time.heldout_error,
        "guardband": system.estimator.guardband,
    }


def slo_rows(config: Config, system: System, trace: Trace) -> pd.DataFrame:
    """Return each class's targets in Table III, beside those that the paper's rule gives on our timings."""
    paper = config.model.paper
    return pd.DataFrame(
        {
            "class": name,
            "paper_ttft_s": paper.ttft_slo_s.get(name) if paper else None,
            "paper_tpot_s": paper.tpot_slo_s if paper else None,
            **derived(config, system, trace, class_id)._asdict(),
        }
        for class_id, name in enumerate(trace.classes)
    )


def long_prompt_rows(config: Config, system: System, nvme_speeds_gb_s: list[float]) -> pd.DataFrame:
    """Return the compute and transfer times of a 64k prompt on an idle instance.

    There is a row for each cached share of the prompt, and each tier that it may be restored from.
    """
    memory = config.memory
    dram = restore.link(memory.dram_latency_ms, memory.dram_gb_s)
    paths = [("HBM", np.nan, restore.Path(0.0, 0.0)), ("DRAM", memory.dram_gb_s, dram)]
    for gb_s in sorted({memory.nvme_gb_s, *nvme_speeds_gb_s}):
        nvme = restore.link(memory.nvme_latency_ms, gb_s)
        paths.append(("NVMe", gb_s, restore.in_series(nvme, dram)))
    rows = [(0.0, "none", np.nan, restore.Path(0.0, 0.0))]
    rows += [(share, *path) for share in _CACHED_SHARES for path in paths]
    frame = pd.DataFrame([row[:3] for row in rows], columns=["cached_share", "tier", "link_gb_s"])
    cached = (frame.cached_share * _LONG_PROMPT_TOKENS).astype(int)
    return frame.assign(
        default_link=(frame.tier != "NVMe") | (frame.link_gb_s == memory.nvme_gb_s),
        compute_s=system.step_time.prefill_s(
            config.engine.token_budget, _LONG_PROMPT_TOKENS - cached, cached
        ),
        transfer_s=[
            restore.transfer_s(row[3], tokens * system.kv_bytes_per_token)
            for row, tokens in zip(rows, cached, strict=True)
        ],
    )


def estimator_rows(config: Config, system: System, trace: Trace) -> pd.DataFrame:
    """Return a sample of the predictions on a trace that the fit never saw, with the accuracy of all."""
    requests = run_without_slos(config, system, trace)
    frames = []
    for name, regime in regimes(requests, system).items():
        predicted_s = regime.predict_s(system.estimator)
        score = accuracy(predicted_s, regime.prefill_s)
        frame = pd.DataFrame({"regime": name, "actual_s": regime.prefill_s, "predicted_s": predicted_s})
        frame = frame.assign(requests=len(frame), mae_s=score.mae_s, pearson_r=score.pearson_r)
        frames.append(frame.iloc[:: max(len(frame) // _POINTS_A_REGIME, 1)])
    return pd.concat(frames)
