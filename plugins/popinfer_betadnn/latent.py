"""The network's two-dimensional parameterization of Beta distributions."""

import numpy as np

from popinfer import Array

# The training prior is normal in the logit of the mean spin and in ln(α + β).
PRIOR_CENTER = np.array([0.0, 2.1])
PRIOR_WIDTH = np.array([1.1, 1.1])


def to_latent(alpha: Array, beta: Array) -> Array:
    """Map α and β to points (n, 2) in which the training prior is a standard normal."""
    return (np.log(np.column_stack([alpha / beta, alpha + beta])) - PRIOR_CENTER) / PRIOR_WIDTH


def from_latent(latent: Array) -> tuple[Array, Array]:
    ratio, total = np.exp(PRIOR_CENTER + PRIOR_WIDTH * latent).T
    return total * ratio / (1 + ratio), total / (1 + ratio)


def make_lattice(first: Array, second: Array) -> Array:
    """The Cartesian product of two axes, (n, 2)."""
    return np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
