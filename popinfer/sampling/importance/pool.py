"""The evaluated points of an importance sampler, and their weights for fitting the next proposal."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from popinfer.sampling.densities.simple import Density
from popinfer.sampling.weights import effective_size, log_sum_exp, normalize_weights
from popinfer.utils.arrays import Array

CLIP_COUNT = 8  # largest weights are made equal, so that a few points cannot dominate a fit
MAX_LOG_WEIGHT_DROP = 12.0  # nats below the largest weight; such points are discarded
MIN_SOURCE_FRACTION = 0.002  # a density that contributes less of the newest points' intensity is dropped


@dataclass
class Batch:
    """The draws from one density that have nonzero likelihood."""

    density: Density
    size: int
    """The number of draws, including those with zero likelihood."""
    points: Array
    log_likelihood: Array
    log_ratio: Array

    def __add__(self, other: Batch) -> Batch:
        return Batch(
            self.density,
            self.size + other.size,
            np.concatenate([self.points, other.points]),
            np.concatenate([self.log_likelihood, other.log_likelihood]),
            np.concatenate([self.log_ratio, other.log_ratio]),
        )

    @property
    def log_weights(self) -> Array:
        return self.log_likelihood - self.log_ratio

    @functools.cached_property
    def log_sums(self) -> tuple[float, float]:
        """ln Σw and ln Σw²."""
        return log_sum_exp(self.log_weights), log_sum_exp(2 * self.log_weights)

    @functools.cached_property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / self.size


class Pool:
    """All batches as one sample from the mixture of their densities (the balance heuristic).

    Each density was fitted to earlier points, which biases those points' weights. So the pool only trains
    proposals; results use each batch's weights under the density that generated it.
    """

    def __init__(self, dimensions: int) -> None:
        self.points = np.empty((0, dimensions))
        self.log_likelihood = np.empty(0)
        self._log_intensity = np.empty(0)
        self._sources: list[tuple[Density, float]] = []

    def add(self, batch: Batch) -> None:
        log_size = np.log(batch.size)
        earlier = [density.log_ratio(batch.points) + size for density, size in self._sources]
        new = np.logaddexp.reduce([*earlier, batch.log_ratio + log_size])
        old = np.logaddexp(self._log_intensity, batch.density.log_ratio(self.points) + log_size)
        self._log_intensity = np.concatenate([old, new])
        self.points = np.concatenate([self.points, batch.points])
        self.log_likelihood = np.concatenate([self.log_likelihood, batch.log_likelihood])
        is_relevant = [np.exp(term - new).sum() >= MIN_SOURCE_FRACTION * len(new) for term in earlier]
        self._sources = [*itertools.compress(self._sources, is_relevant), (batch.density, log_size)]

    @property
    def log_weights(self) -> Array:
        return self.log_likelihood - self._log_intensity

    def compute_training_weights(self, size: int) -> tuple[Array, bool]:
        """Weights for the intermediate target closest to the posterior that has an effective size of `size`.

        Also returns whether that target is the posterior itself. Points of negligible weight are discarded.
        """
        log_weights = self._select_weights(size, [self.log_likelihood])
        is_posterior = log_weights is not None
        if log_weights is None:
            schedules = self._iter_tempered(), self._iter_capped()
            found = (self._select_weights(size, schedule) for schedule in schedules)
            candidates = [weights for weights in found if weights is not None]
            log_weights = max(candidates or [clip_weights(self.log_weights, size)], key=self._compute_median)
        kept = log_weights > log_weights.max() - MAX_LOG_WEIGHT_DROP
        self.points, self.log_likelihood = self.points[kept], self.log_likelihood[kept]
        self._log_intensity = self._log_intensity[kept]
        return normalize_weights(log_weights[kept]), is_posterior

    def _iter_tempered(self) -> Iterator[Array]:
        """Decreasing powers of the likelihood: the faster schedule if it is nearly Gaussian."""
        best = np.sort(self.log_likelihood)[-CLIP_COUNT * 4 :]
        max_power = min(0.85, 20 / (best[-1] - best[0] + 1e-9))
        return (max_power * 0.85**step * self.log_likelihood for step in range(50))

    def _iter_capped(self) -> Iterator[Array]:
        """The likelihood under decreasing caps, as in nested sampling, which can cross a phase transition."""
        levels = np.sort(self.log_likelihood)[::-1]
        ranks = np.unique(np.geomspace(1, len(levels), 50).astype(int)) - 1
        return (np.minimum(self.log_likelihood, level) for level in levels[ranks])

    def _select_weights(self, size: int, schedule: Iterable[Array]) -> Array | None:
        candidates = (clip_weights(log_likelihood - self._log_intensity) for log_likelihood in schedule)
        return next((weights for weights in candidates if effective_size(weights) >= size), None)

    def _compute_median(self, log_weights: Array) -> float:
        """The weighted median of ln L."""
        weights = normalize_weights(log_weights)
        return float(np.quantile(self.log_likelihood, 0.5, weights=weights, method="inverted_cdf"))


def clip_weights(log_weights: Array, count: int = CLIP_COUNT) -> Array:
    """Make the `count` largest weights equal."""
    count = min(count, len(log_weights))
    return np.minimum(log_weights, np.partition(log_weights, -count)[-count])
