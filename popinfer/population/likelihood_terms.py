"""The terms of the hierarchical likelihood, and the Monte Carlo variance that follows from them."""

import functools
from dataclasses import dataclass

import numpy as np

from popinfer.utils.array_api import get_namespace
from popinfer.utils.arrays import Array
from popinfer.utils.jax_import import import_jax

MIN_GUARDED_EVENTS = 16  # for fewer events, the guard scales up the injections' variance


@dataclass
class LikelihoodTerms:
    """The terms of ln L, as numpy or JAX arrays. Fields named `event_*` have a last axis of events.

    At n points the fields are (n, event) and (n,). At the one point of a pure function, (event,) and ().
    """

    event_log_means: Array
    event_effective_samples: Array
    event_variances: Array
    """The variance of each log mean."""
    log_detected_fraction: Array
    """ln ξ, which is exactly 0 without injections."""
    effective_injections: Array
    selection_variance: Array
    """The variance of N ln ξ."""

    @property
    def log_likelihood(self) -> Array:
        return self.event_log_means.sum(axis=-1) - self.event_log_means.shape[-1] * self._log_selection

    def split_log_likelihood(self, part_count: int) -> Array:
        """ln L as (n, part), where each part is a group of consecutive events. For numpy only."""
        edges = np.arange(part_count + 1) * self.event_log_means.shape[1] // part_count
        sums = np.add.reduceat(self.event_log_means, edges[:-1], axis=1)
        return sums - np.diff(edges) * self._log_selection[:, None]

    @property
    def _log_selection(self) -> Array:
        # Where no injection has weight, ξ is unknown rather than zero.
        xp = get_namespace(self.event_log_means)
        return xp.where(self.log_detected_fraction == -np.inf, np.inf, self.log_detected_fraction)

    @property
    def variance(self) -> Array:
        """The standard estimate of the Monte Carlo variance of ln L."""
        return self.event_variances.sum(axis=-1) + self.selection_variance

    @property
    def bias(self) -> Array:
        """The first-order bias of ln L: the logarithm of a noisy mean is low by half its variance."""
        return -get_namespace(self.event_variances).minimum(self.event_variances, 1).sum(axis=-1) / 2

    @property
    def guarded_variances(self) -> Array:
        """The terms of the variance that the guard limits: one for each event, then one for the injections.

        The standard estimate is at most 1 per event, even where one sample causes a spurious peak. Here an
        event with n effective samples gives about 1 / (n − 1). At the default limit, the factor on the
        injections' term requires 4 effective injections per event of a small catalogue (Farr 2019).
        """
        xp = get_namespace(self.event_variances)
        is_finite = self.event_variances < np.inf
        scales = xp.maximum(1 - invert_counts(self.event_effective_samples), 1e-9)
        events = xp.where(is_finite, xp.where(is_finite, self.event_variances, 0.0) / scales, np.inf)
        selection = self.selection_variance * max(1, MIN_GUARDED_EVENTS / events.shape[-1])
        return xp.concatenate([events, selection[..., None]], axis=-1)

    @functools.cached_property
    def guarded_variance(self) -> Array:
        return self.guarded_variances.sum(axis=-1)


def invert_counts(counts: Array) -> Array:
    """1 / `counts`. Where a count is 0 it is inf, with a gradient of 0."""
    xp = get_namespace(counts)
    return xp.where(counts == 0, np.inf, 1 / xp.where(counts == 0, 1.0, counts))


@functools.cache
def register_terms_as_pytree() -> None:
    """Allow a compiled function to return `LikelihoodTerms`."""
    import_jax().tree_util.register_dataclass(LikelihoodTerms)
