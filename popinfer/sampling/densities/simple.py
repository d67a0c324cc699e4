"""The `Density` protocol, and the densities that need no fitting."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from popinfer.priors import Priors
from popinfer.sampling.mixture import GaussianMixture
from popinfer.sampling.target import Proposal, log_prior, to_columns, to_points
from popinfer.utils.arrays import Array

DEFENSIVE_FRACTION = 0.02  # of the draws come from the prior, which bounds every weight


class Density(Protocol):
    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Points, fewer than `size` if some draws fall outside the prior."""

    def log_ratio(self, points: Array) -> Array:
        """ln of the ratio of this density to the prior's."""


@dataclass
class PriorDensity:
    dimensions: int

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return rng.standard_normal((size, self.dimensions))

    def log_ratio(self, points: Array) -> Array:
        return np.zeros(len(points))


@dataclass
class UserDensity:
    """Adapts a caller's `Proposal` to probit coordinates."""

    priors: Priors
    proposal: Proposal

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return to_points(self.priors, self.proposal.draw(rng, size), rng)

    def log_ratio(self, points: Array) -> Array:
        columns = to_columns(self.priors, points)
        return self.proposal.log_density(columns) - self.priors.log_prob(columns)


@dataclass
class MixtureDensity:
    components: list[Density]
    weights: list[float]

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        counts = rng.multinomial(size, self.weights)
        points = [density.draw(rng, count) for density, count in zip(self.components, counts, strict=True)]
        return rng.permutation(np.concatenate(points))

    def log_ratio(self, points: Array) -> Array:
        terms = [component.log_ratio(points) for component in self.components] + np.log(self.weights)[:, None]
        return np.logaddexp.reduce(terms)


class KernelDensity:
    """Student's t kernels of three widths at each center."""

    DOF = 5.0

    def __init__(self, centers: Array, covariance: Array) -> None:
        scales = np.repeat([1, 1 / 4, 1 / 16], len(centers))
        self._mixture = GaussianMixture(
            np.full(len(scales), 1 / len(scales)),
            np.tile(centers, (3, 1)),
            scales[:, None, None] * covariance,
        )

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self._mixture.draw(rng, size, self.DOF)

    def log_ratio(self, points: Array) -> Array:
        return self._mixture.log_density(points, self.DOF) - log_prior(points)


def make_defensive_mixture(density: Density, fallback: Density) -> Density:
    return MixtureDensity([density, fallback], [1 - DEFENSIVE_FRACTION, DEFENSIVE_FRACTION])
