"""The launcher, with a script that prints its arguments where `vllm` would be."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("module", ["cascade.live.launch", "cascade.serving.launch"])
def test_it_serves_the_model_privately_under_its_present_and_its_released_name(module):
    python, vllm = Path("python").absolute(), Path("vllm")
    python.symlink_to(sys.executable)
    vllm.write_text('#!/bin/sh\necho "$VLLM_NO_USAGE_STATS" "$@" "$MINE" "$PATH"\n')
    vllm.chmod(0o755)
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "VLLM_TARGET_DEVICE": "cpu"}
    words = subprocess.check_output(
        [python, "-m", module, "mine", "--port=1", "--env=MINE=a=b"], env=environment, text=True
    ).split()
    assert words[:4] == ["1", "serve", "mine", "--host=127.0.0.1"]
    assert "--worker-cls=cascade.live.cpu.worker.Worker" in words
    assert words[-3:-1] == ["--port=1", "a=b"]
    assert words[-1].split(os.pathsep) == [str(python.parent), *os.get_exec_path({})]
