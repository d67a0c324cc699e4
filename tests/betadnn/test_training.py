import numpy as np
import pytest

import popinfer
from popinfer.results.storage import get_attribute
from popinfer.runtime.executor import Executor
from popinfer.utils.errors import UserError
from popinfer_betadnn import mock_catalogs, prediction
from tests.betadnn.reference import (
    compute_grid_posterior,
    compute_max_quantile_error,
    make_config,
    run_estimator,
)


def train(estimator, directory):
    """Train too briefly to converge, and assert that the result is marked as unconverged."""
    pytest.importorskip("tensorflow")
    with pytest.warns(match="Raise"):
        (result,) = popinfer.run({"task": "train", "estimator": [estimator]}, directory, quiet=True).values()
    assert not result.attrs["converged"]
    return result, str(directory / result.attrs["weights"])


def test_bundled_network_is_calibrated_on_test_catalogues(rng):
    features, latent = mock_catalogs.simulate_catalogs(16_000, Executor(), rng)
    ranks = prediction.compute_marginal_ranks(
        latent, popinfer.load("estimator", "beta-dnn").network(features)
    )
    for level in (0.5, 0.9):
        assert (np.abs(ranks - 0.5) < level / 2).mean(axis=0) == pytest.approx([level, level], abs=0.03)


@pytest.mark.long
def test_a_briefly_trained_network_learns_and_still_gives_the_exact_posterior(tmp_path):
    result, weights = train({"plugin": "beta-dnn", "catalogs": 8000, "epochs": 3}, tmp_path)
    assert get_attribute(result, "diagnostics")["information_in_nats"] > 0.5
    problem, posterior = run_estimator(make_config({"plugin": "beta-dnn", "weights": weights}))
    assert compute_max_quantile_error(posterior.draws, compute_grid_posterior(problem, side=35)[0]) < 0.05


def test_the_published_network_trains_for_other_bins(rng, tmp_path):
    result, weights = train({"plugin": "beta-dnn-published", "bins": 7, "epochs": 80}, tmp_path)
    assert get_attribute(result, "diagnostics")["mean_absolute_error"] < 0.4
    estimator = popinfer.load("estimator", "beta-dnn-published", bins=7, weights=weights)
    assert estimator.predict(rng.beta(3, 5, 100_000))[0] == pytest.approx([3, 5], abs=0.8)


@pytest.mark.parametrize("plugin", ["beta-dnn", "beta-dnn-published"])
def test_training_rejects_priors(plugin):
    pytest.importorskip("tensorflow")
    with pytest.raises(UserError, match="fixed training range"):
        popinfer.check({"task": "train", "estimator": [plugin], "priors": {"alpha_chi": "Uniform(1, 2)"}})
