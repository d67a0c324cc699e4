import numpy as np
import pytest
from scipy import stats

from popinfer.priors import Priors
from popinfer.sampling import effective_size
from popinfer_betadnn.grid import GridDensity

PRIORS = Priors({"x": "Uniform(1, 10)", "y": "LogUniform(1, 10)"})


@pytest.mark.parametrize(("width", "correlation"), [(0.3, 0.5), (0.04, 0.985), (1e-4, 0.985), (0.01, -0.99)])
def test_grid_shrinks_to_a_narrow_ridge_without_losing_mass(rng, width, correlation):
    covariance = width**2 * np.array([[1, 2.5 * correlation], [2.5 * correlation, 2.5**2]])
    normal = stats.multivariate_normal([3.1, 5.3], covariance)

    def log_likelihood(hyper):
        return normal.logpdf(np.column_stack([hyper["x"], hyper["y"]]))

    density = GridDensity(PRIORS, log_likelihood, 0.0)
    draws = density.draw(rng, 4000)
    log_weights = log_likelihood(draws) - density.log_density(draws)
    assert effective_size(log_weights) > 0.8 * 4000
    assert np.exp(log_weights).mean() == pytest.approx(1, abs=0.02)
