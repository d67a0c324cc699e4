"""A density that rejects most low-weight draws before an expensive likelihood is evaluated."""

import numpy as np
from scipy import special

from popinfer.sampling.densities.simple import Density
from popinfer.sampling.mixture import compute_monomials, compute_whitening
from popinfer.utils.arrays import Array

THRESHOLD_OFFSET = 1.0  # nats above the posterior mean of ln weight, from which every draw is accepted
ACCEPTANCE_POWER = 0.85  # the acceptance probability is proportional to this power of the predicted weight
MIN_ACCEPTANCE = 0.12  # bounds the weight of a mispredicted draw


class ThinnedDensity:
    """Accepts each draw with a probability that increases with its weight, predicted by a quadratic in ln L.

    `log_ratio` includes that probability, so a poor fit reduces speed but not accuracy. It helps where a
    smooth likelihood has cuts that no mixture approximates well.
    """

    def __init__(self, density: Density, points: Array, log_likelihood: Array, weights: Array) -> None:
        self._density = density
        # The fit uses the priors' CDFs, which are bounded, so the quadratic cannot diverge.
        self._center, cholesky = compute_whitening(special.ndtr(points), weights)
        self._whitener = np.linalg.inv(cholesky).T
        terms, values = self._compute_terms(points), log_likelihood - weights @ log_likelihood
        gram = (terms * weights) @ terms.T + (weights @ weights) * np.eye(len(terms))
        self._coefficients = np.linalg.solve(gram, terms @ (weights * values))
        self._threshold = (
            weights @ (self._coefficients @ terms - density.log_ratio(points)) + THRESHOLD_OFFSET
        )

    def _compute_terms(self, points: Array) -> Array:
        return compute_monomials((special.ndtr(points) - self._center) @ self._whitener)

    def _compute_log_acceptance(self, points: Array, log_ratios: Array) -> Array:
        excess = self._coefficients @ self._compute_terms(points) - log_ratios - self._threshold
        return np.clip(ACCEPTANCE_POWER * excess, np.log(MIN_ACCEPTANCE), 0)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        points = self._density.draw(rng, size)
        acceptance = np.exp(self._compute_log_acceptance(points, self._density.log_ratio(points)))
        return points[rng.random(len(points)) < acceptance]

    def log_ratio(self, points: Array) -> Array:
        log_ratios = self._density.log_ratio(points)
        return log_ratios + self._compute_log_acceptance(points, log_ratios)
