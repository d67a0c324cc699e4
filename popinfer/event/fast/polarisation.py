"""Draws of inclination and polarisation angle that fit the detectors' amplitudes and phases.

At a given sky position and time the likelihood is Gaussian in the wave's two complex circular amplitudes.
Their ratio determines both angles. That ratio is singular face-on, so half of the draws come from the prior.
"""

import numpy as np

from popinfer.event.network import compute_circular_amplitudes
from popinfer.event.priors import EventPriors
from popinfer.utils.arrays import Array

TEMPERING = 0.8  # the likelihood's exponent in the proposal


def draw_polarisations(
    priors: EventPriors, patterns: Array, overlaps: Array, norms: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """theta_jn, psi, and their weights, prior / proposal. `overlaps` and both `patterns` are (channel, n)."""
    size = overlaps.shape[1]
    inclination, psi = (priors[name].sample(rng, size) for name in ("theta_jn", "psi"))
    if priors.fixed.keys() & {"theta_jn", "psi"}:
        return inclination, psi, np.ones(size)

    # The precision is [[diagonal, cross], [conj(cross), diagonal]], in units of `scale`.
    scale = norms @ (patterns[1].real ** 2 + patterns[1].imag ** 2)
    cross = TEMPERING * (norms @ (patterns[0].conj() * patterns[1])) / scale
    gradient = (patterns * overlaps).sum(axis=1).conj()
    gradient *= TEMPERING / np.sqrt(scale)
    # A broad Gaussian prior regularises the amplitude to which co-aligned detectors are insensitive.
    diagonal = TEMPERING + 1 / (1 + (np.abs(gradient) ** 2).sum(axis=0))
    determinant = diagonal**2 - np.abs(cross) ** 2
    means = (diagonal * gradient - np.array([cross * gradient[1], cross.conj() * gradient[0]])) / determinant

    noise = rng.standard_normal((2, 2 * size)).view(complex)
    left = noise[1] * np.sqrt(diagonal / determinant)
    right = noise[0] / np.sqrt(diagonal) - cross / diagonal * left
    ratio = (means[1] + left) / (means[0] + right)
    min_psi = priors["psi"].quantile(np.array(1e-12))
    fitted_psi = (np.pi / 2 * rng.integers(2, size=size) - np.angle(ratio) / 4 - min_psi) % np.pi
    is_fitted = rng.random(size) < 0.5
    inclination = np.where(is_fitted, 2 * np.arctan(np.abs(ratio) ** 0.25), inclination)
    psi = np.where(is_fitted, min_psi + fitted_psi, psi)

    right, left = compute_circular_amplitudes(np.cos(inclination), psi)
    precision = diagonal * (np.abs(right) ** 2 + np.abs(left) ** 2) + 2 * (right.conj() * cross * left).real
    explained = np.abs(right.conj() * gradient[0] + left.conj() * gradient[1]) ** 2 / precision
    residual = (means.conj() * gradient).real.sum(axis=0) - explained
    density = determinant / (64 * np.pi) * np.exp(-residual / 2) * (explained + 2) / precision**2
    density *= np.sin(inclination) ** 7 * (psi - min_psi <= np.pi)
    prior = np.exp(priors["theta_jn"].log_prob(inclination) + priors["psi"].log_prob(psi))
    return inclination, psi, 2 * prior / np.maximum(prior + density, 1e-300)
