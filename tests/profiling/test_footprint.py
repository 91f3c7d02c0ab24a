import pytest
from msgspec.structs import replace

from cascade.errors import InputError
from profiling.footprint import hbm_tokens, kv_bytes_per_token, weight_bytes


# The expected figures are those of NVIDIA's own memory model, for four GB200s.
@pytest.mark.parametrize("hardware", ["gb200", "linear"])
@pytest.mark.parametrize(
    ("name", "kv_bytes", "gpu_weight_bytes", "tokens"),
    [
        ("qwen25_72b", 1_310_720, 12_440_567_808, 494_763),
        ("llama3_70b", 163_840, 10_676_600_832, 4_001_175),
        ("llama3_405b", 258_048, 58_582_892_544, 1_797_671),
    ],
)
def test_matches_nvidias_memory_model(models, gpus, hardware, name, kv_bytes, gpu_weight_bytes, tokens):
    assert kv_bytes_per_token(models[name], gpus[hardware]) == kv_bytes
    assert weight_bytes(models[name], gpus[hardware]) == 4 * gpu_weight_bytes
    assert hbm_tokens(models[name], gpus[hardware]) == pytest.approx(tokens, rel=0.002)


def test_a_16_bit_cache_is_twice_as_large(models, gpus):
    assert kv_bytes_per_token(models["llama3_70b"], gpus["a100"]) == 2 * 163_840


def test_gpus_that_outnumber_the_kv_heads_hold_copies(models, gpus):
    assert kv_bytes_per_token(replace(models["llama3_70b"], tensor_parallel=16), gpus["gb200"]) == 2 * 163_840


def test_weights_that_do_not_fit_name_the_setting(models, gpus):
    with pytest.raises(InputError, match=r"410\.1 GB of 292\.4 GB.*model\.tensor_parallel"):
        hbm_tokens(models["llama3_405b"], gpus["h100"])
    assert hbm_tokens(replace(models["llama3_405b"], tensor_parallel=8), gpus["h100"]) > 131_072
