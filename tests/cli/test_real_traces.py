"""Figures on the public traces that other simulators have found too."""

import pytest

import cascade

MOONCAKE = (
    "trace=mooncake",
    "model=llama3_70b",
    "policy=fcfs",
    "cluster.instances=8",
    "cluster.router=round_robin",
)


@pytest.mark.parametrize(("pool_gb", "cached_share", "within"), [(0, 0.126, 0.01), (10**6, 0.3736, 0.005)])
def test_mooncake_hit_ratio(real_traces, pool_gb, cached_share, within):
    summary = cascade.simulate(*MOONCAKE, memory={"dram_gb": pool_gb, "nvme_gb": pool_gb}).summary
    assert (summary["completed"], summary["input_tokens"], summary["synthetic"]) == (
        12_031,
        144_793_823,
        False,
    )
    assert summary["cached_share"] == pytest.approx(cached_share, abs=within)


def test_azure_has_two_classes_and_no_reuse(real_traces):
    summary = cascade.simulate("trace=azure", "model=llama3_70b").summary
    assert (summary["completed"], summary["cached_share"], len(summary["slo"])) == (19_366 + 8_819, 0, 2)
