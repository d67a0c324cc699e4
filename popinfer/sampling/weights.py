"""Importance weights: effective sample size, tail diagnostics and resampling."""

import numpy as np

from popinfer.utils.arrays import Array

MAX_PARETO_SHAPE = 0.7
MAX_WEIGHT_FRACTION = 0.004


def log_sum_exp(log_values: Array) -> float:
    """ln Σ exp, at a tenth of the overhead of scipy's."""
    peak = np.max(log_values, initial=-np.inf)
    return float(peak + np.log(np.exp(log_values - peak).sum())) if peak > -np.inf else -np.inf


def normalize_weights(log_weights: Array) -> Array:
    weights = np.exp(log_weights - np.max(log_weights))
    return weights / weights.sum()


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size, (Σw)² / Σw²; zero if every weight is."""
    if np.max(log_weights, initial=-np.inf) == -np.inf:
        return 0.0
    weights = normalize_weights(log_weights)
    return float(1 / (weights @ weights))


def resample(log_weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices of equally weighted draws, by systematic resampling.

    They are sorted, so that duplicates are adjacent and an autocorrelation estimate accounts for them.
    """
    cumulative = np.cumsum(normalize_weights(log_weights))
    return np.searchsorted(
        cumulative, (rng.random() + np.arange(size)) * (cumulative[-1] / size), side="right"
    )


def compute_resampled_size(indices: Array) -> float:
    """Kish's effective sample size of resampled draws, with their multiplicities as weights."""
    counts = np.bincount(indices)
    return float(len(indices) ** 2 / (counts @ counts))


def has_heavy_tail(log_weights: Array) -> bool:
    """Whether the Pareto shape indicates unsampled posterior mass. False if every weight is negligible."""
    largest = np.exp(np.max(log_weights) - log_sum_exp(log_weights))
    return bool(largest > MAX_WEIGHT_FRACTION and estimate_pareto_shape(log_weights) > MAX_PARETO_SHAPE)


def estimate_pareto_shape(log_weights: Array) -> float:
    """The shape k of the weights' tail (Vehtari et al. 2024). Above 0.7, the proposal is too narrow to trust.

    Estimated as by Zhang and Stephens (2009). Weights with no tail give -inf.
    """
    return _fit_pareto_tail(np.sort(normalize_weights(log_weights[log_weights > -np.inf])))[0]


def smooth_weights(log_weights: Array) -> tuple[Array, float]:
    """Normalised weights whose largest are replaced by quantiles of the fitted tail; and its shape k."""
    weights = normalize_weights(log_weights)
    order = np.argsort(weights)
    shape, scale, size = _fit_pareto_tail(weights[order])
    if np.isfinite(shape):
        tail = scale * np.expm1(-shape * np.log1p(-(np.arange(size) + 0.5) / size)) / shape
        weights[order[-size:]] = np.minimum(weights[order[-size - 1]] + tail, weights.max())
    return weights / weights.sum(), shape


def _fit_pareto_tail(weights: Array) -> tuple[float, float, int]:
    """The shape and scale of the excess of the largest of the sorted `weights`, and their number."""
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if size < 5:
        return np.inf, 0.0, size
    excess = weights[-size:] - weights[-size - 1]
    quartile = excess[size // 4]
    if quartile <= 1e-9 * weights[-1]:
        return -np.inf if weights[-1] < 2 * weights[-size - 1] else np.inf, 0.0, size
    grid = np.arange(30 + int(np.sqrt(size))) + 0.5
    rates = 1 / excess[-1] + (1 - np.sqrt(len(grid) / grid)) / (3 * quartile)
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    rate = rates @ normalize_weights(size * (np.log(-rates / shapes) - shapes - 1))
    shape = float(np.log1p(-rate * excess).mean())
    return shape, float(-shape / rate), size
