"""Sample weights, normalised within each event."""

import numpy as np

from popinfer.catalog.conversion import InvalidSampleError, check_range
from popinfer.catalog.names import is_logarithm, to_natural_log
from popinfer.catalog.table import compute_offsets, make_constant_column
from popinfer.utils.arrays import Array


def make_equal_log_weights(offsets: Array) -> Array:
    counts = np.diff(offsets)
    if counts.min() == counts.max():
        return make_constant_column(counts.sum(), -np.log(counts[0]))
    return np.repeat(-np.log(counts), counts)


def normalize_weights(name: str, column: Array, offsets: Array) -> tuple[slice | Array, Array, Array]:
    """The rows of nonzero weight, each event's offset within them, and their normalised log weights."""
    if is_logarithm(name):
        check_range(name, np.maximum(column, -1e300), (-np.inf, np.inf))
    else:
        check_range(name, column, (0, np.inf))
    log_weights = to_natural_log(name, column)
    counts = np.add.reduceat(log_weights > -np.inf, offsets[:-1], dtype=np.int64)
    if not counts.all():
        raise InvalidSampleError(
            offsets[np.argmin(counts)], f"{name} is zero for all of the event's samples. Correct it."
        )
    rows = slice(None) if counts.sum() == len(column) else np.flatnonzero(log_weights > -np.inf)
    offsets, log_weights = compute_offsets(counts), log_weights[rows]
    log_weights = log_weights - np.repeat(np.maximum.reduceat(log_weights, offsets[:-1]), counts)
    log_weights -= np.repeat(np.log(np.add.reduceat(np.exp(log_weights), offsets[:-1])), counts)
    return rows, offsets, log_weights
