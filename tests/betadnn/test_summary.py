import numpy as np
import pytest
from scipy import stats

from popinfer.catalog import SampleTable
from popinfer_betadnn import prediction, spins, summary
from popinfer_betadnn.latent import from_latent, make_lattice


@pytest.mark.parametrize("components", [1, 2])
def test_pooling_gives_the_likelihood_at_the_anchors(monkeypatch, rng, components):
    """With events of unequal sizes, weights, a sampling prior that is not flat, and several chunks."""
    monkeypatch.setattr(spins, "CHUNK_SIZE", 5000)
    offsets = np.cumsum([0, *rng.integers(1000, 4000, 6)])
    values = rng.uniform(0.02, 0.98, (components, offsets[-1]))
    log_weights, log_prior = rng.normal(0, 0.3, offsets[-1]), np.log(2 * values[0])
    table = SampleTable(
        list("abcdef"), offsets, dict(zip("xy", values, strict=False)), log_weights, log_prior
    )
    alpha, beta = from_latent(summary.ANCHORS)
    weights = np.exp(log_weights - log_prior)
    terms = stats.beta.pdf(values[:, :, None], alpha, beta).prod(axis=0) * weights[:, None]
    ratios = np.add.reduceat(terms, offsets[:-1]) / np.add.reduceat(weights, offsets[:-1])[:, None]
    np.testing.assert_allclose(
        summary.pool_events(table, 1.0), summary.compute_log_terms(ratios).sum(axis=0), atol=0.15
    )


def test_the_networks_density_is_normalised_and_has_its_marginals(rng):
    outputs = rng.normal(0, 0.5, (1, prediction.OUTPUT_COUNT))
    axis = np.arange(-12, 12, 0.04) + 0.02
    points = make_lattice(axis, axis)
    mass = np.exp(prediction.log_density(points, outputs)) * 0.04**2
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    ranks = prediction.compute_marginal_ranks(np.array([[0.4, -0.2]]), outputs)[0]
    assert ranks == pytest.approx([mass[points[:, 0] < 0.4].sum(), mass[points[:, 1] < -0.2].sum()], abs=1e-3)
