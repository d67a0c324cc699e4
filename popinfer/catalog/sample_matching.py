"""Test whether one event's samples are a copy of another's.

Each test accepts only what independent samples of the same posterior would not produce by chance.
"""

import numpy as np
from scipy.spatial import KDTree

from popinfer.catalog.table import SampleTable
from popinfer.utils.arrays import Array

MIN_ROWS = 20  # with fewer, only an exact copy is detectable
ALIGNED_TOLERANCE = 0.1  # the largest rounding error, relative to the median difference of consecutive rows
_MAX_LOG_CHANCE = -30.0
_PROBE_COUNTS = (16, 256)  # most independent pairs fail on the first


def is_copy(table: SampleTable, original: int, copy: int) -> bool:
    """Whether event `copy` has the samples of event `original`, which has at least as many rows."""
    source, target = (
        np.column_stack(
            [values[table.rows(event)] for values in (*table.columns.values(), table.log_weights)]
        )
        for event in (original, copy)
    )
    if _is_exact_copy(source, target):
        return True
    scales = np.ptp(source[:, :-1], axis=0)
    columns = np.flatnonzero(scales)
    if len(target) < MIN_ROWS or not len(columns):
        return False
    # A fixed parameter distinguishes events too.
    if not np.allclose(np.delete(source[0, :-1], columns), np.delete(target[0, :-1], columns), rtol=1e-2):
        return False
    # A subset of a grid, or of a pool of proposals, may describe another posterior.
    is_weighted = np.ptp(source[:, -1]) or np.ptp(target[:, -1])
    mean_errors = np.abs(source.mean(axis=0) - target.mean(axis=0))[columns] / source.std(axis=0)[columns]
    if not is_weighted and mean_errors.max() > 0.5 + 3 / np.sqrt(len(target)):
        return False
    source_points, target_points = source[:, columns] / scales[columns], target[:, columns] / scales[columns]
    for match in (_match_aligned_rows, _match_histograms, _match_nearest_rows):
        if (indices := match(source_points, target_points)) is not None:
            source_rows, target_rows = source[indices[0]], target[indices[1]]
            return _is_rounding(source_rows[:, columns], target_rows[:, columns]) and _are_weights_equal(
                source_rows, target_rows
            )
    return False


def _is_exact_copy(source: Array, target: Array) -> bool:
    if len(source) != len(target) or not np.array_equal(np.sort(source, axis=0), np.sort(target, axis=0)):
        return False
    # A few coarsely rounded values can have equal histograms by chance.
    return np.array_equal(source, target) or len(np.unique(source, axis=0)) > 0.75 * len(source)


def _match_aligned_rows(source: Array, target: Array) -> tuple[Array, Array] | None:
    """The indices of matching rows, if `target` is the first rows of `source`, or every k-th."""
    indices = np.arange(len(target))
    for stride in sorted({1, (len(source) - 1) // (len(target) - 1)}):
        rows = source[stride * indices]
        tolerances = ALIGNED_TOLERANCE * np.median(np.abs(np.diff(rows, axis=0)), axis=0)
        if tolerances.any() and (np.abs(rows - target) <= tolerances).all():
            return stride * indices, indices
    return None


def _match_histograms(source: Array, target: Array) -> tuple[Array, Array] | None:
    """The indices of matching rows, if `target` is `source` shuffled and rounded to a few levels."""
    if len(source) != len(target):
        return None
    log_chances = []
    for source_values, target_values in zip(np.sort(source.T), np.sort(target.T), strict=True):
        levels, counts = np.unique(target_values, return_counts=True)
        step = np.diff(levels).min(initial=1.0)
        if np.abs(source_values - target_values).max() > 0.501 * step:
            return None
        # Two Poisson counts of mean n are equal with probability 1 / sqrt(4 pi n).
        log_chances.append(-0.5 * np.log(4 * np.pi * counts[counts > 1][1:]).sum())
    if min(log_chances) > _MAX_LOG_CHANCE:
        return None
    column = np.argmin(log_chances)
    return np.argsort(source[:, column]), np.argsort(target[:, column])


def _match_nearest_rows(source: Array, target: Array) -> tuple[Array, Array] | None:
    """The indices of matching rows, if each row of `target` is far closer to `source` than chance allows."""

    tree = KDTree(source, leafsize=64, balanced_tree=False, compact_nodes=False)
    for probe_count in _PROBE_COUNTS:
        probes = np.linspace(0, len(target) - 1, min(probe_count, len(target)), dtype=int)
        distances, nearest = tree.query(target[probes])
        # The chance of one match is the fraction of `source` rows with an equally near neighbour in `source`.
        # The factor covers regular grids, where any point is within half a step of a row.
        matched = np.unique(nearest)
        neighbour_distances = tree.query(source[matched], [2])[0]
        chance = (np.sum(neighbour_distances <= 3 * distances.max()) + 1) / (len(matched) + 1)
        if chance > 0.7:
            return None
    # On a lattice that estimate is low by up to a square root.
    is_significant = chance <= 0.5 and len(matched) * np.log(chance) / 2 <= _MAX_LOG_CHANCE
    return (nearest, probes) if is_significant else None


def _is_rounding(source: Array, target: Array) -> bool:
    """Rounding errors are rough. Events simulated from one seed or quantile grid differ smoothly."""
    for source_values, target_values in zip(source.T, target.T, strict=True):
        residuals = (target_values - source_values)[np.argsort(source_values)]
        # The residuals of a sawtooth reverse direction at each level; those of a shift or scaling never do.
        variation = np.abs(np.diff(residuals)).sum()
        if variation >= 4 * np.abs(residuals).max() > 0:
            return True
    return np.allclose(source, target, rtol=1e-12, atol=0)


def _are_weights_equal(source: Array, target: Array) -> bool:
    """Events may share a grid and differ in their log weights, the last column. A copy may have lost them."""
    log_weights = np.array([source[:, -1], target[:, -1]])
    if not np.ptp(log_weights, axis=1).all():
        return True
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    tolerance = 1e-9 if np.array_equal(source[:, :-1], target[:, :-1]) else 0.02
    return bool(np.abs(weights[0] - weights[1]).sum() <= tolerance)
