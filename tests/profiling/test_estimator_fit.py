import pytest

from cascade.files import cache_dir
from cascade.policy.budget import predict_prefill_s
from cascade.resolve import resolve, to_config
from cascade.traces.workloads import load_workload
from profiling.estimator_fit import accuracy, fit_estimator, regimes, run_without_slos
from profiling.step_times import linear_step_time
from profiling.systems import assemble, calibrate, estimator_key, load_system


def config_of(*overrides):
    return to_config(resolve("config", ["model=llama3_70b", *overrides]))


def test_on_linear_hardware_it_recovers_the_line():
    estimator = load_system(
        config_of("hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1")
    ).estimator
    assert predict_prefill_s(estimator, 5120, 0, 0, 0) == pytest.approx(10 * 0.010 + 0.512, rel=0.02)


def test_under_vllms_limits_the_fit_leaves_out_the_api_server():
    engine = "engine.token_budget=8192", "engine.max_seqs=1024", "engine.async_scheduling=true"
    config = config_of("hardware=linear", "hardware.base_ms=10", "hardware.per_token_ms=0.1", *engine)
    system = assemble(config, linear_step_time(config.hardware))
    plain_s, behind_api_s = (
        predict_prefill_s(fit_estimator(config, system._replace(api_request_s=s)).estimator, 1000, 0, 0, 0)
        for s in (0.0, 0.1)
    )
    assert behind_api_s == pytest.approx(plain_s, rel=0.01)


def test_it_predicts_a_trace_that_it_never_saw_and_the_guardband_covers_it():
    config = config_of("policy=fcfs", "trace.fraction=0.1", "cluster.instances=4")
    system, trace = load_system(config), load_workload(config.trace, config.seed)
    samples = regimes(run_without_slos(config, system, trace), system)
    predicted_s = {name: regime.predict_s(system.estimator) for name, regime in samples.items()}
    assert len(samples) == 4
    for name, regime in samples.items():
        assert accuracy(predicted_s[name], regime.prefill_s).pearson_r > 0.99
    ratios = samples["actual_load"].prefill_s / ((predicted_s["actual_load"] + predicted_s["max_load"]) / 2)
    assert (ratios <= 1).mean() < 0.95 <= (ratios <= system.estimator.guardband).mean()


def test_the_guardband_grows_with_its_coverage_and_is_never_below_one():
    configs = [config_of("hardware=linear", f"fit.coverage={coverage}") for coverage in (0.01, 0.95, 1)]
    low, usual, high = (calibrate(c, linear_step_time(c.hardware)).estimator.guardband for c in configs)
    assert 1 == low < usual < high


def test_the_fit_is_shared_by_all_traces_loads_and_policies():
    key = estimator_key(config_of())
    assert key == estimator_key(config_of("trace=coder", "seed=3", "policy=sjf", "memory.hbm_tokens=999"))
    assert key != estimator_key(config_of("engine.token_budget=1024"))
    assert key != estimator_key(config_of("hardware.step_overhead_ms=2"))


def test_a_damaged_cache_is_fitted_again():
    config = config_of("hardware=linear", "hardware.base_ms=3")
    first = load_system(config)
    (cache_dir() / "fits" / f"estimator-{estimator_key(config)}.json").write_text('{"estim')
    assert load_system(config) == first
