"""A live engine's profile, in place of the kernel data."""

import json
from pathlib import Path

import pytest

import cascade
from cascade.cli.main import main
from profiling.live import fit_link
from profiling.profile import read_profile
from profiling.step_fit import fit_step_time

PROFILE = str(Path(__file__).parents[2] / "data/measurements/smollm2_cpu/profile.json")


def test_the_simulator_and_the_plug_in_both_take_the_profile():
    Path("trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,100,1\n")
    keys = ["trace.path=trace.csv", f"hardware.profile={PROFILE}", "memory.nvme_gb_s=7", "out=out"]
    assert main(["simulate", *keys]) == 0
    summary, settings = (
        json.loads(Path("out", name).read_text()) for name in ("summary.json", "scheduler.json")
    )
    profile = read_profile(PROFILE)
    measured = profile.measured
    steps_s = fit_step_time(profile).prefill_s(measured.engine.token_budget, 100)
    assert summary["ttft_p50_s"] == pytest.approx(steps_s + measured.request_overhead_ms / 1e3)
    assert summary["model"] == "SmolLM2-135M-Instruct"
    assert "substituted CPU kernels" in summary["source"]
    assert settings["kv_bytes_per_token"] == 2 * 30 * 3 * 64 * 4
    assert settings["server"]["weight_dtype"] == settings["server"]["kv_cache_dtype"] == "float32"
    assert (settings["dram"]["gb_s"], settings["nvme"]["gb_s"]) == (measured.dram.gb_s, 7)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hardware.profile=absent.json"], r"absent\.json"),
        ([f"hardware.profile={Path(PROFILE).with_name('plan.json')}"], "missing required field"),
        ([f"hardware.profile={PROFILE}", "model=llama3_70b"], "names the model that it measured"),
    ],
)
def test_a_profile_that_cannot_be_used_is_refused(overrides, message):
    with pytest.raises(cascade.InputError, match=message):
        cascade.simulate(*overrides)


def test_a_link_is_recovered_from_its_transfers():
    sizes = [2**16, 2**20, 2**28]
    link = fit_link(sizes, [0.2 + size / 5e6 for size in sizes], lanes=4)
    assert (link.latency_ms, link.gb_s) == pytest.approx((0.2, 20))


def test_profiling_without_vllm_says_how_to_get_it(capsys):
    assert main(["profile"]) == 2
    assert "make vllm-env" in capsys.readouterr().err
