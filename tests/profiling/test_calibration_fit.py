import numpy as np
import pytest

from analysis.studies.accuracy.published import drawn_trace
from cascade.config.schema import LoadConfig
from cascade.errors import InputError
from cascade.resolve import resolve, to_config
from profiling.calibration.cases import Case, measured_s, simulated_s
from profiling.calibration.deployment import calibrate_deployment
from profiling.calibration.point import Point
from profiling.corrections import Corrections
from profiling.systems import load_system

TRUE = Corrections(decode_factor=1.3, prefill_factor=0.8, network_ms=15)


@pytest.fixture(scope="module")
def config():
    return to_config(resolve("config", ["preset=vllm", "hardware=linear", "model=llama3_70b"]))


def measure(config, shapes, corrections=TRUE):
    """Points of a server that runs under these corrections."""
    system, points = load_system(config), []
    for clients, tokens in shapes:
        trace = drawn_trace(5 * clients, tokens, 100, length_range=0.8)
        point = Point(f"{clients} × {tokens}", trace, LoadConfig(1.0, concurrency=clients), np.nan, np.nan)
        ttft_s, tpot_s = simulated_s([Case(config, system, point)], corrections)[0]
        points.append(point._replace(ttft_mean_s=ttft_s, tpot_mean_s=tpot_s))
    return points


def errors(means_s, points):
    return np.abs(means_s / measured_s([Case(None, None, point) for point in points]) - 1)


def test_a_servers_corrections_are_found_again(config):
    points = measure(config, [(clients, tokens) for clients in (1, 4, 16) for tokens in (300, 6000)])
    fit = calibrate_deployment(config, points)
    assert np.median(errors(fit.before_s, points)) > 0.1
    assert np.median(errors(fit.after_s, points)) < 0.025
    assert fit.fitted["decode_factor"] == pytest.approx(1.3, abs=0.04)
    assert fit.fitted["prefill_factor"] == pytest.approx(0.8, abs=0.04)
    assert (len(fit.fitted), fit.notes) == (6, [])


def test_the_error_after_is_of_a_fit_that_never_saw_the_point(config):
    points = measure(config, [(1, 300), (4, 6000), (16, 300)])
    wrong = [points[0]._replace(tpot_mean_s=1.0), *points[1:]]
    right_s, wrong_s = (calibrate_deployment(config, each).after_s for each in (points, wrong))
    assert (right_s[0] == wrong_s[0]).all()
    assert (right_s[1:] != wrong_s[1:]).any()


def test_one_point_fits_two_numbers_and_says_so(config):
    fit = calibrate_deployment(config, measure(config, [(4, 3000)]))
    assert list(fit.fitted) == ["decode_factor", "prefill_factor"]
    assert np.isnan(fit.after_s).all()
    assert fit.calibration.ttft_error is None
    assert "only 2 numbers" in fit.notes[0]


def test_a_point_that_the_server_could_not_have_served_is_refused(config):
    with pytest.raises(InputError, match=r"1 × 6000: .* reject every request"):
        calibrate_deployment(config.changed({"model.context_tokens": 4000}), measure(config, [(1, 6000)]))
