"""Samples of many events as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from popinfer.utils.arrays import Array

_MAX_MATERIALIZED_ROWS = 10_000_000


@dataclass(frozen=True)
class SampleTable:
    """Event `i` has the rows from `offsets[i]` to `offsets[i + 1]`. Do not write to the arrays.

    An event's likelihood is the sum over its rows of `exp(log_weights - log_prior)` times the population's
    density. Above ten million rows, a constant array takes no memory: it is a
    read-only view with a stride of zero.
    """

    names: Sequence[str]
    offsets: Array
    columns: dict[str, Array]
    log_weights: Array
    """ln of each sample's weight. An event's weights add up to one."""
    log_prior: Array
    """ln of the sampling prior's density in the coordinates of `columns`."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def counts(self) -> Array:
        return np.diff(self.offsets)

    def rows(self, event: int) -> slice:
        return slice(self.offsets[event], self.offsets[event + 1])

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        return cls(
            [name for table in tables for name in table.names],
            compute_offsets(np.concatenate([table.counts for table in tables])),
            {name: np.concatenate([table.columns[name] for table in tables]) for name in tables[0].columns},
            _concatenate([table.log_weights for table in tables]),
            _concatenate([table.log_prior for table in tables]),
        )


def compute_offsets(counts: Sequence[int] | Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def subtract_event_means(values: Array, offsets: Array) -> Array:
    counts = np.diff(offsets)
    return values - np.repeat(np.add.reduceat(values, offsets[:-1]) / counts, counts)


def make_constant_column(size: int, value: float) -> Array:
    if size > _MAX_MATERIALIZED_ROWS:
        return np.broadcast_to(np.float64(value), size)
    return np.full(size, value, dtype=float)


def _concatenate(parts: Sequence[Array]) -> Array:
    value = parts[0][0]
    if all(part.min() == value == part.max() for part in parts):
        return make_constant_column(sum(map(len, parts)), value)
    return np.concatenate(parts)
