import runpy

import numpy as np
import pytest
from scipy import special, stats

import popinfer
from popinfer.results.storage import get_attribute
from popinfer.utils.errors import UserError
from tests.betadnn.reference import GWTC3, LEVELS, compute_max_quantile_error, make_config, run_estimator

# For each number of bins and of events: the paper's median and mean error of α, then of β.
TABLE_1 = {
    (5, 70): ((3.13, 0.53), (4.34, 0.72)),
    (10, 70): ((3.45, 0.60), (4.78, 0.84)),
    (20, 70): ((3.68, 0.67), (5.02, 0.89)),
    (5, 1000): ((2.92, 0.13), (4.09, 0.20)),
    (10, 1000): ((3.12, 0.16), (4.41, 0.22)),
    (20, 1000): ((3.21, 0.16), (4.49, 0.22)),
}
WIDE_PRIORS = {"alpha_chi": "Uniform(1, 30)", "beta_chi": "Uniform(1, 30)"}


def get_spins(problem):
    return problem.event_table.columns["a_1"].reshape(len(problem.catalog), -1)


def compute_grid_quantiles(catalogs, low=1, high=10):
    """Of the mixture of the posteriors of catalogues of exact spins (catalogue, event)."""
    edges = np.linspace(low, high, 121)
    alpha, beta = (edges[1:, None] + edges[:-1, None]) / 2, (edges[1:] + edges[:-1]) / 2
    mass = 0
    for spins in catalogs:
        powers = (alpha - 1) * np.log(spins).sum() + (beta - 1) * np.log1p(-spins).sum()
        mass += special.softmax(powers - len(spins) * special.betaln(alpha, beta)) / len(catalogs)
    return {
        name: np.interp(LEVELS, np.cumsum([0, *mass.sum(axis=other)]), edges)
        for name, other in (("alpha_chi", 1), ("beta_chi", 0))
    }


@pytest.mark.parametrize("bins", [5, 10, 20])
def test_bundled_networks_have_the_published_architecture_and_accuracy(rng, bins):
    network = popinfer.load("estimator", "beta-dnn-published", bins=bins).network
    assert [len(bias) for _, bias in network.layers] == [200, 400, 200, 2]
    assert network.activation == "relu"
    shapes = rng.uniform(1.2, 8, (1000, 2))
    densities = stats.beta.pdf((np.arange(bins) + 0.5) / bins, shapes[:, :1], shapes[:, 1:])
    assert np.abs(network(densities) - shapes).mean() <= 0.02


@pytest.mark.parametrize(("bins", "events"), TABLE_1)
def test_table_1_is_reproduced(examples, rng, bins, events):
    actual = runpy.run_path(str(examples / "beta_dnn_table_1.py"))["compute_quantiles"](bins, events, rng)
    for (low, middle, high), (value, error) in zip(actual, TABLE_1[bins, events], strict=True):
        assert middle == pytest.approx(value, abs=0.5 * error)
        assert (high - low) / 2 == pytest.approx(error, rel=0.25)


def test_central_values_are_the_medians():
    problem, posterior = run_estimator(make_config({"plugin": "beta-dnn-published", "values": "central"}))
    histogram = np.histogram(np.median(get_spins(problem), axis=1), 10, (0, 1), density=True)[0]
    expected = popinfer.load("estimator", "beta-dnn-published").network(histogram)
    assert [*posterior.draws["alpha_chi"], *posterior.draws["beta_chi"]] == pytest.approx(expected)


def test_the_bootstrap_takes_one_sample_of_each_event(rng):
    problem, posterior = run_estimator(
        make_config({"plugin": "beta-dnn-published", "effective_samples": 4000})
    )
    catalogs = np.column_stack([rng.choice(event, 4000) for event in get_spins(problem)])
    expected = popinfer.load("estimator", "beta-dnn-published").predict(catalogs)
    assert stats.ks_2samp(posterior.draws["alpha_chi"], expected[:, 0]).pvalue > 0.001


def test_mcmc_on_central_values_matches_a_grid():
    problem, posterior = run_estimator(make_config({"plugin": "emcee-published", "values": "central"}))
    assert (
        compute_max_quantile_error(
            posterior.draws, compute_grid_quantiles([np.median(get_spins(problem), axis=1)])
        )
        < 0.07
    )
    assert posterior.log_evidence is None


def test_mcmc_on_the_bootstrap_is_the_mixture_of_the_catalogues_posteriors(rng):
    problem, posterior = run_estimator(make_config({"plugin": "emcee-published", "effective_samples": 3000}))
    catalogs = np.column_stack([rng.choice(event, 1000) for event in get_spins(problem)])
    assert compute_max_quantile_error(posterior.draws, compute_grid_quantiles(catalogs, high=5)) < 0.06
    assert not posterior.problems


def test_a_prediction_outside_the_training_grid_is_marked(data):
    table = make_config(
        {"plugin": "beta-dnn-published", "values": "central"}, ["a_2"], catalog=GWTC3, priors=WIDE_PRIORS
    )
    result = popinfer.run(table, quiet=True)["beta-dnn-published"]
    assert result["posterior/beta_chi"].item() > 8
    assert result["sample_stats/outside_training_grid"].all()
    assert any("outside the training grid" in note for note in get_attribute(result, "notes"))
    assert result.attrs["published"]
    _, inside = run_estimator(table | {"model": [{"plugin": "beta-spin", "parameters": ["a_1"]}]})
    assert not inside.sample_stats["outside_training_grid"].any()


def test_error_reduction_converges_to_the_central_values(data, examples):
    results = popinfer.run(examples / "beta_dnn_error_reduction.toml", quiet=True)
    *noisy, central = (float(tree["posterior/alpha_chi"].median()) for tree in results.values())
    assert noisy == sorted(noisy)
    assert central - noisy[2] < 0.3 * (central - noisy[0])


@pytest.mark.parametrize(
    ("estimator", "tables", "cause"),
    [
        ({"bins": 7}, {}, "no bundled network"),
        ({"values": "central", "error_reduction": 5}, {}, "no errors to reduce"),
        ({}, {"priors": {"alpha_chi": 2}}, "both free"),
    ],
)
def test_check_rejects_unsupported_options(estimator, tables, cause):
    with pytest.raises(UserError, match=cause):
        popinfer.check(make_config({"plugin": "beta-dnn-published", **estimator}, **tables))


@pytest.mark.parametrize("spins", [[], [0.2, 1.5], [np.nan]])
def test_predict_rejects_invalid_spins(spins):
    with pytest.raises(UserError, match="between 0 and 1"):
        popinfer.load("estimator", "beta-dnn-published").predict(spins)
