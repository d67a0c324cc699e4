"""Gaussian mixtures, fitted to weighted points."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from popinfer.utils.arrays import Array

BLOCK_SIZE = 2048  # points; keeps the intermediate arrays in the CPU cache
MIN_VARIANCE = 1e-9  # of a component, relative to the variance of the points


@dataclass(frozen=True)
class GaussianMixture:
    """Weights (k,), means (k, d) and covariances (k, d, d)."""

    weights: Array
    means: Array
    covariances: Array

    @classmethod
    def fit(
        cls,
        points: Array,
        rng: np.random.Generator,
        weights: Array | None = None,
        components: int = 8,
        pooling: float = 1.0,
        iterations: int = 100,
        tolerance: float = 1e-4,
    ) -> Self:
        """Expectation-maximization on points (n, d), until the mean ln density gains under `tolerance`.

        `weights` are linear. Components with too few effective points are dropped. Each covariance is shrunk
        toward the components' average with a weight of `pooling` points, so that none collapses.
        """
        weights = np.ones(len(points)) if weights is None else np.asarray(weights, dtype=float)
        points, weights = points[weights > 0], weights[weights > 0] / weights.sum()
        center, cholesky = compute_whitening(points, weights)
        whitened = (points - center) @ np.linalg.inv(cholesky).T
        size, dimensions = 1 / float(weights @ weights), points.shape[1]
        terms = compute_monomials(whitened)
        responsibilities = _initialize_assignments(
            whitened, weights, int(np.clip(size // (dimensions + 2), 1, components)), rng
        )
        score = -np.inf
        for _ in range(iterations):
            mixture = cls._run_m_step((responsibilities * weights) @ terms.T, dimensions, size, pooling)
            if len(mixture.weights) == 1:
                break
            responsibilities = mixture._compute_coefficients() @ terms
            previous, score = score, float(weights @ _normalize_responsibilities(responsibilities))
            if abs(score - previous) < tolerance:
                break
        covariances = cholesky @ mixture.covariances @ cholesky.T
        # Jitter: coplanar points would otherwise give covariances that are singular after rounding.
        covariances *= 1 + 1e-13 * np.eye(dimensions)
        return cls(mixture.weights, center + mixture.means @ cholesky.T, covariances)

    @classmethod
    def _run_m_step(cls, moments: Array, dimensions: int, size: float, pooling: float) -> Self:
        moments = moments[moments[:, 0] >= min(1.5 / size, moments[:, 0].max())]
        weights = moments[:, 0] / moments[:, 0].sum()
        moments = moments / moments[:, :1]
        means = moments[:, 1 : dimensions + 1]
        rows, columns = _get_pair_indices(dimensions)
        second = np.empty((len(weights), dimensions, dimensions))
        second[:, rows, columns] = second[:, columns, rows] = moments[:, dimensions + 1 :]
        covariances = second - means[:, :, None] * means[:, None, :]
        shrinkage = (pooling / (pooling + size * weights))[:, None, None]
        average = np.einsum("k,kij->ij", weights, covariances)
        return cls(
            weights,
            means,
            covariances + shrinkage * (average - covariances) + MIN_VARIANCE * np.eye(dimensions),
        )

    def _compute_coefficients(self) -> Array:
        """Each component's weighted ln density, as coefficients of the monomials."""
        precisions = self._whiteners.transpose(0, 2, 1) @ self._whiteners
        linear = np.einsum("kij,kj->ki", precisions, self.means)
        constant = self._log_normalizations - 0.5 * np.einsum("ki,ki->k", linear, self.means)
        rows, columns = _get_pair_indices(self.means.shape[1])
        quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1.0)
        return np.column_stack([constant, linear, quadratic])

    @functools.cached_property
    def _cholesky_factors(self) -> Array:
        return np.linalg.cholesky(self.covariances)

    @functools.cached_property
    def _whiteners(self) -> Array:
        return np.linalg.inv(self._cholesky_factors)

    @functools.cached_property
    def _log_normalizations(self) -> Array:
        log_widths = np.log(np.sqrt(2 * np.pi) * np.einsum("kii->ki", self._cholesky_factors))
        return np.log(self.weights) - log_widths.sum(axis=1)

    def _compute_distances(self, points: Array) -> Array:
        """Squared Mahalanobis distances (k, n) of the points from each component."""
        count, dimensions = self.means.shape
        whitened = (self._whiteners.reshape(-1, dimensions) @ points.T).reshape(
            count, dimensions, len(points)
        )
        whitened -= self._whiteners @ self.means[:, :, None]
        return np.einsum("kdn,kdn->kn", whitened, whitened)

    def log_density(self, points: Array, dof: float | None = None) -> Array:
        """At points (n, d). With `dof`, each component is Student's t with that many degrees of freedom."""
        result = np.empty(len(points))
        half = self.means.shape[1] / 2
        for start in range(0, len(points), BLOCK_SIZE):
            distances = self._compute_distances(points[start : start + BLOCK_SIZE])
            if dof is None:
                terms = -0.5 * distances
            else:
                log_constant = special.gammaln(dof / 2 + half) - special.gammaln(dof / 2)
                terms = -(dof / 2 + half) * np.log(1 + distances / dof)
                terms += log_constant - half * np.log(dof / 2)
            result[start : start + BLOCK_SIZE] = _normalize_responsibilities(
                terms + self._log_normalizations[:, None]
            )
        return result

    def draw(self, rng: np.random.Generator, size: int, dof: float | None = None) -> Array:
        """Independent points (size, d) from the density that `log_density` gives for the same `dof`."""
        points = rng.standard_normal((size, self.means.shape[1]))
        if dof is not None:
            points *= np.sqrt(dof / rng.chisquare(dof, (size, 1)))
        labels = rng.choice(len(self.weights), size, p=self.weights)
        for index, (mean, cholesky) in enumerate(zip(self.means, self._cholesky_factors, strict=True)):
            mask = labels == index
            points[mask] = mean + points[mask] @ cholesky.T
        return points


def compute_whitening(points: Array, weights: Array) -> tuple[Array, Array]:
    """The mean of points with normalized weights, and the Cholesky factor of their covariance."""
    center = weights @ points
    offsets = points - center
    covariance = (offsets.T * weights) @ offsets
    floor = 1e-12 * np.diag(covariance) + (1e-12 * center) ** 2 + 1e-100
    return center, np.linalg.cholesky(covariance + np.diag(floor))


@functools.cache
def _get_pair_indices(dimensions: int) -> tuple[Array, ...]:
    return np.triu_indices(dimensions)


def compute_monomials(points: Array) -> Array:
    """Rows 1, x_i and x_i x_j. With them, each half of an EM step is one matrix product."""
    rows, columns = _get_pair_indices(points.shape[1])
    x = np.ascontiguousarray(points.T)
    return np.concatenate([np.ones((1, len(points))), x, x[rows] * x[columns]])


def _normalize_responsibilities(terms: Array) -> Array:
    """Convert ln densities (k, n) to responsibilities in place, and return ln of their sum."""
    peak = terms.max(axis=0)
    terms -= peak
    # The lower bound avoids subnormal numbers, which are slow in exp and in later products.
    np.exp(np.maximum(terms, -200, out=terms), out=terms)
    total = terms.sum(axis=0)
    terms /= total
    return peak + np.log(total)


def _initialize_assignments(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """One-hot assignments (count, n) to centers chosen by k-means++."""
    distances = np.full((count, len(points)), np.inf)
    scores = weights
    for index in range(count):
        center = min(np.searchsorted(np.cumsum(scores), rng.random() * scores.sum()), len(scores) - 1)
        offsets = points - points[center]
        distances[index] = np.einsum("nd,nd->n", offsets, offsets)
        scores = weights * distances.min(axis=0)
    return (distances.argmin(axis=0) == np.arange(count)[:, None]).astype(float)
