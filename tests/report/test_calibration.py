import numpy as np
import pytest
import xarray as xr
from scipy import stats

from popinfer import UserError
from popinfer.calibration import assess_ranks, rank_of
from popinfer.calibration.ranks import compute_detectable_bias
from popinfer.calibration.verdict import assign_standing
from popinfer.results.storage import write_result
from tests.report.toys import calibrate

METHODS = {
    "correct": {},
    "high": {"bias": 0.5},
    "low": {"bias": -0.5},
    "narrow": {"width": 0.7},
    "wide": {"width": 1.4},
    "very biased": {"bias": 30},
    "prior": {"ignores_data": True},
    "often fails": {"fails_above": 1.0},
    "rarely fails": {"fails_above": 2.2},
    "broken": {"fails_above": -99},
    "unconverged": {"unconverged_above": 0.0},
}


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibration")
    write_result(calibrate(directory, 200, METHODS), directory / "calibration.nc")
    return xr.load_dataset(directory / "calibration.nc")


def test_the_file_has_the_documented_variables_at_its_root(calibration):
    assert calibration["p_value"].dims == ("method", "parameter")
    assert calibration["coverage"].dims == ("method", "parameter", "level")
    assert calibration["calibrated"].dims == ("method",)
    assert calibration["calibrated"].dtype == bool
    assert list(calibration["method"].values) == list(METHODS)


def test_fixed_parameters_and_their_derived_quantities_are_omitted(calibration):
    assert list(calibration["parameter"].values) == ["x", "y", "sign", "sometimes"]


@pytest.mark.parametrize(
    ("label", "standing", "expected_text"),
    [
        ("correct", "calibrated", "had their nominal coverage"),
        ("high", "not calibrated", "x lies too high"),
        ("low", "not calibrated", "x lies too low"),
        ("narrow", "not calibrated", "x is too narrow"),
        ("wide", "not calibrated", "x is too wide"),
        ("very biased", "not calibrated", "x lies too high: its 90% interval contained the true value in 0%"),
        ("prior", "calibrated", "hardly narrower than the prior"),
        ("often fails", "unreliable", "ZeroDivisionError('toy failure')"),
        ("rarely fails", "calibrated", "of 200 trials failed"),
        ("broken", "unreliable", "200 of 200 trials failed"),
        ("unconverged", "calibrated", "did not converge; their ranks are included"),
    ],
)
def test_verdicts(calibration, label, standing, expected_text):
    method = calibration.sel({"method": label})
    assert method["standing"] == standing
    assert method["calibrated"] == (standing == "calibrated")
    assert expected_text in method["verdict"].item()


def test_an_informative_method_gets_no_warning_about_the_prior(calibration):
    correct = calibration.sel({"method": "correct"})
    assert correct["relative_width"].sel(parameter="x") == pytest.approx(np.sqrt(0.2), rel=0.15)
    assert "prior" not in correct["verdict"].item()


def test_coverage_bias_and_scatter_match_their_closed_forms(calibration):
    x = calibration.sel(parameter="x")
    narrow = x.sel({"method": "narrow"})
    expected = 2 * stats.norm.cdf(0.7 * stats.norm.ppf(0.5 + narrow["level"] / 2)) - 1
    np.testing.assert_allclose(narrow["coverage"], expected, atol=0.1)
    assert narrow["scatter"] == pytest.approx(1 / 0.7, abs=0.2)
    assert x["bias"].sel({"method": "high"}) - x["bias"].sel({"method": "low"}) == pytest.approx(1, abs=0.05)


def test_every_trial_is_accounted_for(calibration):
    x = calibration.sel(parameter="x")
    np.testing.assert_array_equal(x["rank"].count("trial") + x["failed"], 200)
    assert 70 < x["unconverged"].sel({"method": "unconverged"}) < 130


def test_a_marginal_pass_is_reported():
    ranks = stats.norm.cdf(stats.norm.ppf((np.arange(100) + 0.5) / 100) + 0.27)
    assessment = assess_ranks({"x": ranks}).assign(failed=0, unconverged=0, relative_width=0.5)
    passed, _, reason = assign_standing(assessment, "")
    assert passed
    assert "passed narrowly" in reason


def test_few_trials_are_inconclusive(tmp_path):
    for trials in (1, 20):
        assert calibrate(tmp_path, trials, {"correct": {}})["standing"] == "inconclusive"
    assert calibrate(tmp_path, 10, {"very biased": {"bias": 30}})["standing"] == "not calibrated"


def test_more_trials_reuse_the_earlier_ones(tmp_path):
    log = tmp_path / "log"
    calibrate(tmp_path / "resumed", 6, {"correct": {}}, log=log)
    resumed = calibrate(tmp_path / "resumed", 10, {"correct": {}}, log=log)
    assert len(log.read_text()) == 10
    xr.testing.assert_equal(resumed["rank"], calibrate(tmp_path / "fresh", 10, {"correct": {}})["rank"])


def test_workers_and_other_methods_change_no_rank(tmp_path):
    single = calibrate(tmp_path / "single", 8, {"correct": {}})
    parallel = calibrate(tmp_path / "parallel", 8, {"other": {}, "correct": {}}, workers=2)
    np.testing.assert_array_equal(single["rank"][0], parallel["rank"][1])


def test_failed_simulations_count_against_the_verdict(tmp_path):
    calibration = calibrate(tmp_path, 60, {"correct": {}}, refuses_above=1.0)
    assert not calibration["calibrated"].item()
    assert "the simulation failed: nothing can be simulated here" in calibration["verdict"].item()


def test_a_task_that_cannot_simulate_raises_immediately(tmp_path):
    with pytest.raises(UserError, match="nothing can be simulated"):
        calibrate(tmp_path, 1000, {"correct": {}}, refuses_above=-99, log=tmp_path / "log")
    assert len((tmp_path / "log").read_text()) < 10


@pytest.mark.parametrize("trials", [0, 10**9])
def test_the_number_of_trials_is_bounded(tmp_path, trials):
    with pytest.raises(UserError, match="trials must be between"):
        calibrate(tmp_path, trials, {"correct": {}})


@pytest.mark.parametrize("values", [[0.0, 1.0], [np.nan, 1.0, 2.0], [5.0], np.arange(1000.0) + 1.2e9])
def test_ranks_among_few_draws_ties_and_nans_are_uniform(values, rng):
    ranks = [rank_of(rng.choice(values), rng.choice(values, 4), rng) for _ in range(1500)]
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_a_gps_time_is_ranked_to_a_fraction_of_a_millisecond(rng):
    draws = 1187008882.4 + np.linspace(0, 1e-3, 999)
    assert rank_of(1187008882.40025, draws, rng) == pytest.approx(0.25, abs=0.015)


def test_each_test_agrees_with_scipy(rng):
    ranks = stats.norm.cdf(rng.normal(0.3, 1.2, 150))
    offsets = stats.norm.ppf(ranks)
    p_values = assess_ranks({"x": ranks})["test_p_value"][0]
    assert p_values.sel(test="shape") == pytest.approx(stats.kstest(ranks, "uniform").pvalue, rel=1e-3)
    assert p_values.sel(test="bias") == pytest.approx(2 * stats.norm.sf(abs(offsets.sum()) / np.sqrt(150)))
    assert p_values.sel(test="width") == pytest.approx(2 * stats.chi2.sf(150 * offsets.var(), 149))


@pytest.mark.parametrize("correlation", [0.0, 0.95])
def test_uniform_ranks_fail_no_more_often_than_stated(correlation, rng):
    def compute_combined_p_value():
        offsets = correlation * rng.normal(size=60) + np.sqrt(1 - correlation**2) * rng.normal(size=(4, 60))
        return assess_ranks(dict(zip("abcd", stats.norm.cdf(offsets), strict=True)))["combined_p_value"]

    rate = np.mean([compute_combined_p_value() < 0.1 for _ in range(400)])
    assert 0.02 < rate < 0.13


def test_the_stated_bias_is_detected_with_80_percent_power(rng):
    bias = compute_detectable_bias(100, 2)

    def is_detected():
        ranks = {"a": stats.norm.cdf(rng.normal(bias, 1, 100)), "b": rng.random(100)}
        return assess_ranks(ranks)["combined_p_value"] <= 0.01

    assert 0.72 < np.mean([is_detected() for _ in range(250)]) < 0.9


def test_ranks_given_as_counts_are_refused():
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        assess_ranks({"x": [3, 120, 47]})
