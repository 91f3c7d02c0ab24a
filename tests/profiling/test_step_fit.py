import numpy as np
import pytest
from msgspec.structs import replace

from cascade.errors import InputError
from cascade.files import read_json, write_json
from cascade.sim.step_time import StepTime
from profiling.profile import Profile, Provenance
from profiling.step_fit import HOLD_OUT_EVERY, fit_step_time

TRUTH = StepTime(
    source="a known formula",
    knots_tokens=(1, 128, 1024),
    base_ms=(5.0, 8.0, 40.0),
    mixed_ms=1.5,
    pair_ms=4e-7,
    kv_token_ms=6e-6,
)


@pytest.fixture
def profile(models):
    rng = np.random.default_rng(0)
    decodes = rng.integers(1, 200, 2000) * (rng.random(2000) < 0.7)
    chunk = rng.integers(1, 800, 2000) * ((rng.random(2000) < 0.6) | (decodes == 0))
    prefix, context = rng.integers(0, 50_000, 2000), decodes * rng.integers(100, 9000, 2000)
    return Profile(
        provenance=Provenance(
            source=TRUTH.source,
            package="none",
            package_version="0",
            system="none",
            weight_dtype="fp8",
            kv_cache_dtype="fp8",
            model=models["llama3_70b"],
            seed=0,
        ),
        chunk_tokens=chunk.tolist(),
        prefix_tokens=prefix.tolist(),
        decodes=decodes.tolist(),
        context_tokens=context.tolist(),
        step_ms=(1e3 * TRUTH.step_s(chunk, prefix, decodes, context)).tolist(),
    )


def repeated_step(profile, count):
    columns = ("chunk_tokens", "prefix_tokens", "decodes", "context_tokens", "step_ms")
    return replace(profile, **{name: getattr(profile, name)[:1] * count for name in columns})


def test_recovers_a_known_formula_even_past_the_samples(profile):
    fit = fit_step_time(profile)
    assert (fit.mixed_ms, fit.pair_ms, fit.kv_token_ms) == pytest.approx((1.5, 4e-7, 6e-6), rel=1e-3)
    assert fit.base_s([10, 300, 512, 20_000]) == pytest.approx(TRUTH.base_s([10, 300, 512, 20_000]), rel=1e-3)
    assert fit.heldout_error < 1e-4
    assert fit.source == TRUTH.source


def test_held_out_steps_score_the_fit_and_do_not_shape_it(profile):
    step_ms = np.array(profile.step_ms)
    step_ms[::HOLD_OUT_EVERY] *= 2
    fit = fit_step_time(replace(profile, step_ms=step_ms.tolist()))
    assert fit.base_ms == fit_step_time(profile).base_ms
    assert fit.heldout_error == pytest.approx(0.5, abs=1e-4)


def test_base_is_positive_and_never_falls_whatever_the_data(profile):
    falling_ms = 1000 / (np.array(profile.chunk_tokens) + profile.decodes)
    attention_only_ms = 1e-6 + 1e-5 * np.array(profile.context_tokens)
    for step_ms in (falling_ms, attention_only_ms):
        fit = fit_step_time(replace(profile, step_ms=step_ms.tolist()))
        base_s = fit.base_s(np.arange(1, 20_000))
        assert base_s[0] > 0
        assert np.diff(base_s).min() >= 0
        assert min(fit.mixed_ms, fit.pair_ms, fit.kv_token_ms) >= 0


@pytest.mark.parametrize(("count", "cause"), [(0, "0 steps"), (19, "at least 20"), (50, "two sizes")])
def test_a_profile_that_cannot_fix_the_formula_is_refused(profile, count, cause):
    with pytest.raises(InputError, match=cause):
        fit_step_time(repeated_step(profile, count))


def test_a_profile_and_its_fit_survive_a_file(profile, tmp_path):
    for value in (profile, fit_step_time(profile)):
        write_json(tmp_path / "value.json", value)
        assert read_json(tmp_path / "value.json", type(value)) == value


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("decodes", [], "differ in length"), ("decodes", [-1], "negative"), ("step_ms", [0.0], "step_ms")],
)
def test_a_damaged_profile_is_refused(profile, tmp_path, column, value, cause):
    damaged = repeated_step(profile, 1)
    getattr(damaged, column)[:] = value
    write_json(tmp_path / "profile.json", damaged)
    with pytest.raises(InputError, match=rf"profile\.json: .*{cause}"):
        read_json(tmp_path / "profile.json", Profile)
