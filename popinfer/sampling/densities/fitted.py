"""The proposal density that is fitted to weighted points."""

import numpy as np

from popinfer.sampling.densities.shear import PolynomialShearTransform
from popinfer.sampling.densities.tails import YeoJohnsonTransform
from popinfer.sampling.mixture import GaussianMixture
from popinfer.sampling.target import log_prior
from popinfer.utils.arrays import Array

BROAD_WEIGHT, OUTLIER_WEIGHT = 0.06, 0.03
MAX_COMPONENTS = 16
MAX_POINTS = 4000


class FittedDensity:
    """A Student's t mixture, fitted after a polynomial shear and a Yeo-Johnson transform of the points.

    Its tails are heavier than those of the points. Each of the `outliers` gets a separate component.
    """

    def __init__(
        self,
        points: Array,
        rng: np.random.Generator,
        weights: Array | None = None,
        outliers: Array | None = None,
    ) -> None:
        weights = np.ones(len(points)) if weights is None else weights
        points, weights = _subsample(points, weights / weights.sum(), rng)
        dimensions = points.shape[1]
        self._dof = 5.0 + dimensions
        self._shear = PolynomialShearTransform(points, weights)
        sheared = self._shear.transform(points)
        self._tails = YeoJohnsonTransform(sheared, weights)
        transformed, _ = self._tails.transform(sheared)
        outliers = points[:0] if outliers is None else outliers
        outliers, _ = self._tails.transform(self._shear.transform(outliers))
        self._mixture = _add_defensive_components(_fit_mixture(transformed, weights, rng), outliers)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self._shear.invert(self._tails.invert(self._mixture.draw(rng, size, self._dof)))

    def log_ratio(self, points: Array) -> Array:
        transformed, log_jacobian = self._tails.transform(self._shear.transform(points))
        return self._mixture.log_density(transformed, self._dof) + log_jacobian - log_prior(points)


def _subsample(points: Array, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Drop low-weight points at random, and raise the weights of the remaining ones to compensate."""
    limit = min(MAX_POINTS, 4 / (weights @ weights))
    kept = rng.random(len(weights)) < weights * limit
    weights = np.maximum(weights[kept], 1 / limit)
    return points[kept], weights / weights.sum()


def _fit_mixture(points: Array, weights: Array, rng: np.random.Generator) -> GaussianMixture:
    """Scale the component count with the effective sample size. If it is under 3, also try 3."""
    size, dimensions = 1 / (weights @ weights), points.shape[1]

    def fit(components: int, pooling: float) -> GaussianMixture:
        return GaussianMixture.fit(points, rng, weights, components, pooling * dimensions, 25, 3e-3)

    def compute_score(mixture: GaussianMixture) -> float:
        parameter_count = len(mixture.weights) * dimensions * (dimensions + 3) / 2
        return weights @ mixture.log_density(points) - parameter_count / size

    default = fit(int(np.clip(size / (10 * dimensions), 1, MAX_COMPONENTS)), 6)
    return max(default, fit(3, 1), key=compute_score) if len(default.weights) < 3 else default


def _add_defensive_components(mixture: GaussianMixture, outliers: Array) -> GaussianMixture:
    """Add one broad component, and one at each outlier that is elongated away from the center.

    Without them, the fit would confuse the boundary of the earlier draws with that of the posterior.
    """
    center = mixture.weights @ mixture.means
    offsets, outlier_offsets = mixture.means - center, outliers - center
    within = np.einsum("k,kij->ij", mixture.weights, mixture.covariances)
    total = within + (offsets.T * mixture.weights) @ offsets
    extra_weights = np.array([BROAD_WEIGHT] + [OUTLIER_WEIGHT] * len(outliers))
    kernels = 0.5 * within + 0.25 * outlier_offsets[:, :, None] * outlier_offsets[:, None, :]
    return GaussianMixture(
        np.append((1 - extra_weights.sum()) * mixture.weights, extra_weights),
        np.concatenate([mixture.means, [center], outliers]),
        np.concatenate([mixture.covariances, [(1 + 6 / len(center)) * total], kernels]),
    )
