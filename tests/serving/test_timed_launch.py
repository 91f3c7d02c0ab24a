"""The command that `python -m cascade.live.timed` gives vLLM. tests/live/test_timed.py runs it."""

import json
from pathlib import Path

import pytest

from cascade.cli.main import main
from cascade.errors import InputError
from cascade.files import write_json
from cascade.live.recording import Step
from cascade.live.timed import __main__ as timed
from cascade.sim.step_time import StepTime
from support.timed import SLOW_INSTANCE

KEYS = [*SLOW_INSTANCE, "trace=synthetic", "trace.requests=2", "memory.hbm_tokens=160000", "out=deploy"]


@pytest.fixture
def served(monkeypatch):
    """A function from the launcher's arguments to the model and the flags that it would serve."""
    calls = []
    monkeypatch.setattr(timed, "serve", lambda *arguments: calls.append(arguments))

    def launch(*arguments):
        timed.main(list(arguments))
        return calls[-1][:2]

    return launch


def test_with_no_model_it_serves_the_simulated_instance_and_given_flags_come_last(served):
    assert main(["simulate", *KEYS, "policy=edf", "engine.max_seqs=24", "engine.prefix_caching=false"]) == 0
    model, flags = served("deploy", "--max-num-seqs=3")
    assert json.loads(Path(model, "config.json").read_text())["num_hidden_layers"] == 80
    assert set(flags) >= {
        *("--max-num-seqs=24", "--max-num-batched-tokens=512", "--num-gpu-blocks-override=10001"),
        *(
            "--async-scheduling",
            "--no-enable-prefix-caching",
            "--scheduler-cls=cascade.serving.AsyncScheduler",
        ),
        f'--additional-config={{"cascade": "{Path("deploy/scheduler.json").absolute()}"}}',
    }
    assert flags[-1] == "--max-num-seqs=3"


def test_a_command_of_ones_own_gets_no_limit_or_scheduler_from_the_simulation(served):
    assert main(["simulate", *KEYS]) == 0
    model, flags = served("deploy", "my/model", "--port", "1")
    assert (model, flags[-2:]) == ("my/model", ["--port", "1"])
    assert "--num-gpu-blocks-override=10001" in flags
    assert not [flag for flag in flags if flag.startswith(("--max-num", "--scheduler", "--additional"))]


def test_what_it_cannot_serve_is_said(served, capsys):
    with pytest.raises(InputError, match=r"`cascade simulate` wrote.*absent"):
        served("absent")
    assert main(["simulate", *(key for key in KEYS if "dram" not in key)]) == 0
    served("deploy")
    assert "a timed server has none" in capsys.readouterr().err
    manifest = json.loads(Path("deploy/manifest.json").read_text())
    manifest["system"]["window_tokens"] = 128
    write_json(Path("deploy/manifest.json"), manifest)
    with pytest.raises(InputError, match="full attention only"):
        served("deploy")


def test_a_batch_of_several_chunks_takes_the_time_of_all_their_attention_pairs():
    terms = {"mixed_ms": 2, "pair_ms": 0.01, "kv_token_ms": 0.1, "decode_ms": 3}
    step_time = StepTime(source="", knots_tokens=(0, 100), base_ms=(10, 110), **terms)
    pairs = 10 * (100 + 5) + 20 * (0 + 10)
    assert Step([(10, 100), (20, 0)], [30, 40]).modelled_s(step_time) == pytest.approx(
        (10 + 32 + 2 + 0.01 * pairs + 0.1 * 70 + 3 * 2) / 1e3
    )
    assert Step([], [30]).modelled_s(step_time) == pytest.approx((11 + 3 + 3) / 1e3)
