from pathlib import Path
from types import SimpleNamespace

import pytest

from cascade.serving.server_check import differences
from cascade.serving.settings import load_settings
from profiling.deployment import scheduler_settings
from support.cases import make_config, make_system

AS_PLANNED = {
    "max_num_batched_tokens": 100,
    "max_num_scheduled_tokens": None,
    "max_num_seqs": 8,
    "max_num_active_seqs": None,
    "tensor_parallel_size": 4,
    "pipeline_parallel_size": 1,
    "cache_dtype": "fp8_e4m3",
    "dtype": "torch.bfloat16",
    "quantization": "fp8",
}


def server(**changes):
    flags = SimpleNamespace(**AS_PLANNED | changes)
    return SimpleNamespace(
        scheduler_config=flags, model_config=flags, parallel_config=flags, cache_config=flags
    )


def planned(**changes):
    config = make_config("cascade")
    keys = {"model.tensor_parallel": 4, "engine.max_seqs": 8, "hardware.weight_dtype": "fp8"}
    changed = config.changed(keys | {"hardware.kv_cache_dtype": "fp8"} | changes)
    return scheduler_settings(changed, make_system(config), {"all": {"ttft_s": 1, "tpot_s": 1}})


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, None),
        ({"max_num_batched_tokens": 8192}, "--max-num-batched-tokens is 8192, and the file is for 100"),
        ({"max_num_seqs": 1024}, "--max-num-seqs is 1024, and the file is for 8"),
        ({"tensor_parallel_size": 1}, "--tensor-parallel-size is 1, and the file is for 4"),
        ({"pipeline_parallel_size": 2}, "--pipeline-parallel-size is 2, and the file is for 1"),
        ({"cache_dtype": "auto"}, "--kv-cache-dtype is bfloat16, and the file is for fp8"),
        (
            {"quantization": None},
            "--quantization is not set (torch.bfloat16), and the file is for fp8 weights",
        ),
        ({"quantization": "awq_marlin"}, "--quantization is awq_marlin, and the file is for fp8 weights"),
        ({"quantization": "compressed-tensors"}, None),
    ],
)
def test_each_difference_is_named_with_its_flag(changes, found):
    assert differences(planned(), server(**changes)) == ([found] if found else [])


@pytest.mark.parametrize(
    ("weights", "changes", "agree"),
    [
        ("bfloat16", {"quantization": None, "dtype": "torch.float16"}, True),
        ("bfloat16", {"quantization": None, "dtype": "torch.float32"}, False),
        ("bfloat16", {"quantization": "compressed-tensors"}, False),
        ("nvfp4", {"quantization": "modelopt_fp4"}, True),
        ("nvfp4", {"quantization": "gpt_oss_mxfp4"}, False),
    ],
)
def test_weights_are_compared_by_their_precision(weights, changes, agree):
    assert (not differences(planned(**{"hardware.weight_dtype": weights}), server(**changes))) == agree


def test_a_released_file_is_checked_for_all_that_it_states():
    settings = load_settings({"cascade": str(Path(__file__).parents[1] / "formats/v1/scheduler.json")})
    assert differences(settings, server(max_num_batched_tokens=512, max_num_seqs=128)) == []
    assert len(differences(settings, server())) == 2
