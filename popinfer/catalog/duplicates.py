"""Detect an event whose samples are an exact, thinned or rounded copy of another event's.

Comparing all pairs of events is quadratic, so candidate pairs are found first, by hashing and by
nearest-neighbour search. `sample_matching` then tests each.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from popinfer.catalog.sample_matching import ALIGNED_TOLERANCE, MIN_ROWS, is_copy
from popinfer.catalog.table import SampleTable
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

_BLOCK_ROWS = 1_000_000  # bounds the memory of temporary arrays
_MAX_SEARCH_EVENTS = 20_000  # larger catalogues are searched for unrounded copies only
_NEIGHBOUR_COUNT = 16
_MAX_SEARCH_COLUMNS = 3  # a k-d tree of more dimensions is no faster than comparing all pairs
_HASHED_ROWS = 4
_MAX_Z_SCORE = 5.0
# Each source of candidates may compare _ROW_BUDGET rows, and always at least _MIN_PAIR_COUNT pairs.
_ROW_BUDGET = 150_000
_MIN_PAIR_COUNT = 8
_MIN_PAIR_COST = 1_500


@dataclass(frozen=True)
class _Statistics:
    """Arrays over (event, column), except `checksums`, which has one value per event."""

    means: Array
    deviations: Array
    checksums: Array
    """Independent of the order of rows, and zero for an event whose rows are all equal."""


def check_duplicate_samples(table: SampleTable) -> None:
    """Raise `UserError` if one event's samples are taken from another's."""
    if len(table) < 2 or not table.columns:
        return
    statistics = _compute_statistics(table)
    searches = [_find_equal_checksums, _find_shared_rows]
    if len(table) <= _MAX_SEARCH_EVENTS:
        searches += [_find_aligned_rows, _find_similar_moments]
    for search in searches:
        for original, copy in _limit_pairs(search(table, statistics), table.counts):
            if is_copy(table, original, copy):
                raise UserError(
                    f"events {table.names[original]!r} and {table.names[copy]!r} have the same samples, "
                    "apart from any thinning or rounding, so one event would count twice. Exclude one: "
                    f"[catalog] exclude = [{table.names[copy]!r}]. "
                    "For a test, allow_copies = true keeps both."
                )


def _put_larger_first(pairs: Array, counts: Array) -> Array:
    return np.where(counts[pairs[:, :1]] >= counts[pairs[:, 1:]], pairs, pairs[:, ::-1])


def _limit_pairs(pairs: Array, counts: Array) -> list[list[int]]:
    """The first distinct pairs that fit in the budget, each with its larger event first."""
    pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
    pairs = _put_larger_first(pairs[~pd.Index(pairs @ [len(counts), 1]).duplicated()], counts)
    costs = np.cumsum(np.maximum(counts[pairs[:, 0]], _MIN_PAIR_COST))
    return pairs[: max(_MIN_PAIR_COUNT, int(np.searchsorted(costs, _ROW_BUDGET)))].tolist()


def _iterate_blocks(table: SampleTable) -> Iterator[tuple[slice, Array]]:
    """The rows of consecutive whole events, and each event's first index within them."""
    firsts = np.flatnonzero(np.diff(table.offsets[:-1] // _BLOCK_ROWS, prepend=-1))
    for first, end in itertools.pairwise([*firsts, len(table)]):
        offsets = table.offsets[first : end + 1]
        yield slice(offsets[0], offsets[-1]), offsets[:-1] - offsets[0]


def _compute_statistics(table: SampleTable) -> _Statistics:
    blocks = []
    for rows, starts in _iterate_blocks(table):
        counts = np.diff(starts, append=rows.stop - rows.start)
        checksums = np.add.reduceat(table.log_weights[rows].view(np.uint64), starts)
        means, variances = [], []
        for column in table.columns.values():
            values = column[rows]
            checksums += np.add.reduceat(values.view(np.uint64), starts)
            # Relative to the first row, so that a constant column has a variance of exactly zero.
            shifted = values - np.repeat(values[starts], counts)
            mean = np.add.reduceat(shifted, starts) / counts
            variances.append(np.add.reduceat(np.square(shifted, out=shifted), starts) / counts - mean**2)
            means.append(values[starts] + mean)
        deviations = np.sqrt(np.column_stack(variances).clip(0))
        blocks.append((np.column_stack(means), deviations, checksums * deviations.any(axis=1)))
    return _Statistics(*map(np.concatenate, zip(*blocks, strict=True)))


def _find_equal_checksums(table: SampleTable, statistics: _Statistics) -> Array:
    """Exact copies, in any order."""
    events = np.flatnonzero(statistics.checksums)
    _, first, inverse = np.unique(statistics.checksums[events], return_index=True, return_inverse=True)
    return np.column_stack([events[first[inverse]], events])


def _hash_rows(table: SampleTable, rows: slice | Array) -> Array:
    hashes: Array = np.zeros(1, np.uint64)
    for column in table.columns.values():
        with np.errstate(over="ignore"):
            bits = column[rows].astype(np.float32).view(np.uint32)
        hashes = (hashes + bits) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _find_shared_rows(table: SampleTable, statistics: _Statistics) -> Array:
    """Subsets in any order: pairs in which one event holds most of the other's hashed rows, in float32."""
    events = np.flatnonzero(table.counts >= MIN_ROWS)
    probe_rows = (
        table.offsets[events, None] + table.counts[events, None] * np.arange(_HASHED_ROWS) // _HASHED_ROWS
    )
    probes = pd.Index(_hash_rows(table, probe_rows.ravel()))
    is_first = ~probes.duplicated()
    probes, probe_owners = probes[is_first], np.repeat(events, _HASHED_ROWS)[is_first]
    pairs = []
    for rows, _ in _iterate_blocks(table):
        indices = probes.get_indexer(_hash_rows(table, rows))
        hits = np.flatnonzero(indices >= 0)
        holders = np.searchsorted(table.offsets, rows.start + hits, side="right") - 1
        holders, probe_indices = np.divmod(np.unique(holders * len(probes) + indices[hits]), len(probes))
        keys, hit_counts = np.unique(holders * len(table) + probe_owners[probe_indices], return_counts=True)
        pairs.append(keys[hit_counts >= _HASHED_ROWS - 1])
    return np.column_stack(np.divmod(np.concatenate(pairs), len(table)))


def _find_neighbours(table: SampleTable, statistics: _Statistics, *features: Array) -> Array:
    """Each event paired with its nearest ones in `features`, which are arrays over (event, column)."""

    events = np.flatnonzero((table.counts >= MIN_ROWS) & statistics.deviations.any(axis=1))
    if len(events) < 2:
        return np.empty((0, 2), int)
    scales = statistics.deviations[events].mean(axis=0)
    columns = np.flatnonzero(scales)[:_MAX_SEARCH_COLUMNS]
    points = np.hstack([values[events][:, columns] / scales[columns] for values in features])
    points += 1e-9 * np.arange(len(events))[:, None] / len(events)  # a k-d tree cannot split equal points
    _, indices = KDTree(points).query(points, min(len(events), _NEIGHBOUR_COUNT + 1))
    return np.column_stack([np.repeat(events, indices.shape[1]), events[indices.ravel()]])


def _find_aligned_rows(table: SampleTable, statistics: _Statistics) -> Array:
    """Rounded copies in the same order: the first rows, or every k-th row."""
    first_rows = np.column_stack([column[table.offsets[:-1]] for column in table.columns.values()])
    feature_sets = [first_rows], [first_rows, statistics.means, statistics.deviations]
    pairs = np.vstack([_find_neighbours(table, statistics, *features) for features in feature_sets])
    counts = table.counts
    pairs = _put_larger_first(pairs[pairs[:, 0] != pairs[:, 1]], counts)
    strides = (counts[pairs[:, 0]] - 1) // (counts[pairs[:, 1]] - 1)
    pairs, strides = np.vstack([pairs, pairs]), np.concatenate([strides, np.ones_like(strides)])
    for row, (index, column) in itertools.product(range(MIN_ROWS), enumerate(table.columns.values())):
        residuals = (
            column[table.offsets[pairs[:, 0]] + row * strides] - column[table.offsets[pairs[:, 1]] + row]
        )
        is_close = np.abs(residuals) <= 2 * ALIGNED_TOLERANCE * statistics.deviations[pairs[:, 0], index]
        pairs, strides = pairs[is_close], strides[is_close]
    return pairs


def _find_similar_moments(table: SampleTable, statistics: _Statistics) -> Array:
    """Rounded copies in any order: pairs whose moments agree within sampling error, the closest first."""
    moments = statistics.means, statistics.deviations
    pairs = _find_neighbours(table, statistics, *moments)
    errors = statistics.deviations[pairs].max(axis=1) / np.sqrt(table.counts[pairs].min(axis=1))[:, None]
    differences = np.maximum(*(np.abs(values[pairs[:, 0]] - values[pairs[:, 1]]) for values in moments))
    z_scores = np.divide(differences, errors, out=np.zeros_like(errors), where=errors > 0).max(axis=1)
    order = np.argsort(z_scores, kind="stable")
    return pairs[order[z_scores[order] < _MAX_Z_SCORE]]
