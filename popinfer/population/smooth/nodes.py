"""The marginal likelihood of the sharply measured columns, such as masses and redshift, on a lattice.

Each column in turn is detrended by its regression on the earlier ones. The nodes are a lattice mapped
through a logistic distribution of each residual. An exponential family then weights them so that they have
the samples' moments, which also cancels most of the lattice's own error.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from popinfer.catalog.names import get_physical_range
from popinfer.population.smooth.features import Coordinate, compute_trend, group_blocks, standardize
from popinfer.population.smooth.node_features import (
    SELECTION_COLUMNS,
    iterate_generic_features,
    iterate_selection_features,
)
from popinfer.population.smooth.samples import WeightedSamples, estimate_limits
from popinfer.sampling.densities.tilt import ExponentialTilt, compute_mean_std
from popinfer.utils.arrays import Array

MIN_NODES, MAX_NODES, MAX_SELECTION_NODES = 512, 32768, 131072
LOGISTIC_SCALE = 0.75  # in standard deviations: the nodes are 1.4 times as broad as the samples
TAIL_MARGIN = 0.5  # in standard deviations beyond the outermost sample


@dataclass(frozen=True)
class Nodes:
    """A quadrature rule for likelihood × reference prior."""

    columns: dict[str, Array]
    weights: Array
    """Normalised. Some may be zero."""


def choose_node_count(sample_count: float, column_count: int) -> int:
    """A power of two, at which the lattice's error is well below the samples'."""
    count = max(sample_count / 4, MIN_NODES) * (2 if column_count > 3 else 1)
    return min(1 << round(math.log2(count)), MAX_NODES)


def choose_selection_node_count(events: Sequence[int], injection_count: int, column_count: int) -> int:
    """About as many as all `events` have together, given their sample counts.

    A narrow peak between two of these nodes seems undetectable, which raises ln L. If they are much denser
    than any event's nodes, such a peak misses the events too.
    """
    total = sum(choose_node_count(count, column_count) for count in events)
    matched = min(1 << round(math.log2(total)), MAX_SELECTION_NODES)
    return max(matched, choose_node_count(injection_count, column_count))


def fit_nodes(samples: WeightedSamples, names: Sequence[str], count: int, rng: np.random.Generator) -> Nodes:
    if not names:
        return Nodes({}, np.ones(1))
    weights, sample_count = samples.weights, len(samples.weights)
    columns, log_prior, marginals, residuals = _draw_nodes(samples, names, count, rng)
    joined = {name: np.concatenate([samples.columns[name], columns[name]]) for name in names}
    primary = joined.get("mass_1_source", joined.get("mass_1"))
    if primary is not None and "mass_ratio" in names:
        # Populations and injections both have an edge in the secondary mass.
        secondary = np.log(np.maximum(primary * joined["mass_ratio"], 1e-300))
        marginals.append(Coordinate(secondary, weights))
        low, high = estimate_limits(secondary[:sample_count], TAIL_MARGIN)
        log_prior[(secondary[sample_count:] < low) | (secondary[sample_count:] > high)] = -np.inf
    if samples.is_selection and set(names) in SELECTION_COLUMNS:
        features = iterate_selection_features(joined, weights, residuals)
    else:
        features = iterate_generic_features(marginals, residuals)
    # Standardised over the samples, each feature has a mean of zero there.
    at_nodes = [
        each._replace(values=standardize(each.values, weights)[sample_count:].copy()) for each in features
    ]
    tilt = ExponentialTilt(
        np.zeros(len(at_nodes)),
        samples.effective_count,
        np.array([each.values for each in at_nodes])[:, None],
        np.exp(log_prior - log_prior.max())[None],
        np.ones(1),
        ridge=np.array([each.ridge for each in at_nodes]),
    )
    coefficients = tilt.fit_with_main(*group_blocks(each.block for each in at_nodes))
    return Nodes({name: columns[name] for name in names}, tilt.compute_posterior(coefficients)[0][0])


def _draw_nodes(
    samples: WeightedSamples, names: Sequence[str], count: int, rng: np.random.Generator
) -> tuple[dict[str, Array], Array, list[Coordinate], list[Coordinate]]:
    """The nodes, ln of their masses under the reference prior, and each column with and without its trend."""
    # Bounded columns come first, because a residual would blur their bounds. Distance follows the masses.
    ordered = sorted(names, key=lambda name: (np.isinf(get_physical_range(name)).any(), "mass" not in name))
    lattice = (make_lattice(count, len(names)) + rng.random((len(names), 1))) % 1
    weights, size = samples.weights, len(samples.weights)
    columns, log_prior = {}, np.zeros(count)
    marginals: list[Coordinate] = []
    residuals: list[Coordinate] = []
    for name, unit in zip(ordered, lattice, strict=True):
        factor = samples.prior_factors[name]
        values = factor.to_coordinate(samples.columns[name])
        trend = (
            compute_trend(values, marginals, weights)
            if marginals
            else np.full(size + count, weights @ values)
        )
        limits = np.array(estimate_limits(values, TAIL_MARGIN))
        limits = limits if factor.logarithmic else np.clip(limits, *get_physical_range(name))
        if samples.is_selection and factor.logarithmic and "mass" in name:
            # A population may have a narrow peak at any mass, however few injections are found there.
            limits = np.array(estimate_limits(values, 0))
            drawn, log_volumes = limits[0] + np.ptp(limits) * unit, np.full(count, np.log(np.ptp(limits)))
        else:
            drawn, log_volumes = _draw_column(values - trend[:size], weights, trend[size:], limits, unit)
        columns[name] = np.exp(drawn) if factor.logarithmic else drawn
        log_prior += log_volumes + factor.evaluate_log(columns[name]) + (drawn if factor.logarithmic else 0)
        marginals.append(Coordinate(joined := np.concatenate([values, drawn]), weights))
        residuals.append(Coordinate(joined - trend, weights))
    return columns, log_prior, marginals, residuals


def _draw_column(
    residuals: Array, weights: Array, trend: Array, limits: Array, unit: Array
) -> tuple[Array, Array]:
    """Map `unit` to a column's values about `trend`, within `limits`. Also returns the ln Jacobian."""
    scale = LOGISTIC_SCALE * compute_mean_std(residuals, weights)[1]
    ends = np.clip(limits[:, None] - trend, *estimate_limits(residuals, TAIL_MARGIN))
    low, high = special.expit(np.clip(ends / scale, -30, 30))
    quantiles = low + (high - low) * unit
    with np.errstate(divide="ignore"):
        log_jacobian = np.log((high - low) * scale / (quantiles * (1 - quantiles)))
    return np.clip(trend + scale * special.logit(quantiles), *limits), log_jacobian


@functools.cache
def make_lattice(count: int, dimensions: int) -> Array:
    """A Korobov lattice (dimensions, count) in the unit cube: the best of 128 by the P₂ criterion."""

    def make_points(multiplier: int) -> Array:
        generator = np.array([pow(multiplier, power, count) for power in range(dimensions)])
        return np.outer(generator, np.arange(count)) % count / count

    def compute_error(multiplier: int) -> float:
        points = make_points(multiplier)
        return float(np.prod(1 + 2 * np.pi**2 * (points**2 - points + 1 / 6), axis=0).sum())

    multipliers = 2 * np.random.default_rng(0).permutation(count // 4)[:128] + 1
    return make_points(min(multipliers.tolist(), key=compute_error))
