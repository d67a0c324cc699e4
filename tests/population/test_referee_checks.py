"""Leaving out one event, and reweighting to other priors, against posteriors on an exact grid."""

import numpy as np
import pytest
from scipy import special, stats

import popinfer
from popinfer.sampling.weights import smooth_weights
from tests.population.helpers import make_spin_config, run_fit, simulate_spin_events

GRID = np.meshgrid(*[np.linspace(1, 10, 60, endpoint=False) + 0.075] * 2, indexing="ij")
PRIORS = dict.fromkeys(("alpha_chi", "beta_chi"), "Uniform(1, 10)")
ESTIMATOR = [{"plugin": "importance", "effective_samples": 3000}]


def tabulate_event_terms(events):
    shapes = [values.reshape(-1, 1) for values in GRID]
    return np.log([stats.beta.pdf(spins, *shapes).mean(axis=1) for spins in events.values()])


def compute_moments(log_posterior):
    weights, points = special.softmax(log_posterior), np.reshape(GRID, (2, -1))
    mean = points @ weights
    return mean, np.sqrt(points**2 @ weights - mean**2)


@pytest.fixture(scope="module")
def events():
    return simulate_spin_events(np.random.default_rng(3), 25, 200, error=0.05, alpha=3, beta=7)


@pytest.fixture(scope="module")
def result_path(events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    popinfer.run(make_spin_config(events, priors=PRIORS, estimator=ESTIMATOR), directory, quiet=True)
    return directory / "importance.nc"


def test_leave_one_out_matches_exact_refits_and_refits_an_outlier(events, rng):
    events = events | {"outlier": rng.normal(0.97, 0.003, 200)}
    result = run_fit(
        make_spin_config(events, priors=PRIORS, estimator=ESTIMATOR, store={"leave_one_out": True})
    )
    table, terms = result["tables/leave_one_out"].to_dataset(), tabulate_event_terms(events)
    mean, width = compute_moments(terms.sum(axis=0))
    expected = np.array([compute_moments(terms.sum(axis=0) - each)[0] - mean for each in terms]) / width
    actual = table.sel(event=list(events))[["alpha_chi_shift", "beta_chi_shift"]].to_dataarray().values.T
    np.testing.assert_allclose(actual, expected, atol=0.2, rtol=0.03)
    worst = table.isel(event=0)
    assert (worst["event"], worst["method"], worst["parameter"]) == ("outlier", "refitted", "beta_chi")
    assert worst["max_shift"] > 2
    assert set(table["method"].values[1:]) == {"reweighted"}


def test_pareto_smoothing_recovers_the_quantiles_of_a_pareto_tail(rng):
    distribution, size = stats.genpareto(0.4), 40_000
    weights, shape = smooth_weights(np.log(distribution.rvs(size, random_state=rng)))
    expected = distribution.ppf((np.arange(size) + 0.5) / size)
    assert shape == pytest.approx(0.4, abs=0.15)
    np.testing.assert_allclose(np.sort(weights)[-600:-10], (expected / expected.sum())[-600:-10], rtol=0.15)


def test_reweighting_matches_the_exact_posterior_and_evidence(events, result_path, cli, tmp_path):
    process = cli(
        "reweight", result_path, "--set", "priors.beta_chi=TruncatedGaussian(5, 2, 1, 10)", "--out", "new"
    )
    assert process.returncode == 0, process.stderr
    result = popinfer.read_result(tmp_path / "new" / "importance.nc")
    log_prior = stats.truncnorm(-2, 2.5, 5, 2).logpdf(GRID[1].ravel()) - np.log(9)
    log_posterior = tabulate_event_terms(events).sum(axis=0) + log_prior
    mean, width = compute_moments(log_posterior)
    actual = np.array([result["posterior"][name].mean() for name in PRIORS])
    np.testing.assert_allclose((actual - mean) / width, 0, atol=0.1)
    assert result.attrs["log_evidence"] == pytest.approx(special.logsumexp(log_posterior, b=0.15**2), abs=0.1)
    assert "Gaussian" in result.attrs["config"]
    assert "bands" not in result.children
    assert (tmp_path / "new" / "report.html").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"priors.beta_chi": "Uniform(1, 20)"}, r"beta_chi reaches the upper bound of Uniform"),
        ({"priors.beta_chi": "Gaussian(7, 2)"}, "beta_chi reaches the upper bound"),
        ({"priors.beta_chi": "Uniform(1, 3.5)"}, "a few draws dominate|exclude every draw"),
        ({"priors.beta_chi": "Uniform(20, 30)"}, "exclude every draw"),
        ({"priors.beta_chi": 5}, "beta_chi is not sampled in both"),
        ({"priors.amax": 0.9}, "another fixed value of amax"),
        ({"priors.beta": "Uniform(1, 9)"}, "Did you mean 'beta_chi'"),
        ({"seed": 2}, "seed is not priors.NAME"),
    ],
)
def test_reweighting_is_refused_where_the_draws_cannot_support_it(result_path, overrides, message):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.reweight(result_path, overrides)


def test_a_bound_that_the_posterior_does_not_reach_may_move(result_path):
    (result,) = popinfer.reweight(result_path, {"priors.alpha_chi": "Uniform(1, 19)"}).values()
    expected = popinfer.read_result(result_path).attrs["log_evidence"] - np.log(2)
    assert result.attrs["log_evidence"] == pytest.approx(expected)
