"""Each event's fit to all its samples and to half of them, and the decision to use the samples instead."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from popinfer.catalog import SampleTable
from popinfer.population.smooth.cache import FitCache, hash_arrays
from popinfer.population.smooth.event_fit import EventFit, fit_event
from popinfer.population.smooth.layout import Layout
from popinfer.population.smooth.samples import WeightedSamples
from popinfer.utils.arrays import Array

MIN_SAMPLES_PER_COLUMN, MIN_SAMPLES = 20, 60  # effective samples, below which an event is not fitted
MAX_CHI_SQUARE = 5.0  # the mean over the windows. A perfect fit has 0.5 to 1.
HARMLESS_ERROR = 0.015  # with very many samples, a smaller relative error than this is significant


@dataclass(frozen=True)
class Estimate:
    full: EventFit
    half: EventFit
    """To the samples of `EventSamples.draw_half`. Its difference from `full` has the variance of `full`."""


class EventSamples:
    """The rows of one event, or of the injections, with random numbers that depend only on their content."""

    def __init__(
        self, table: SampleTable, index: int, layout: Layout, node_count: int, is_selection: bool
    ) -> None:
        self._node_count, self._is_selection = node_count, is_selection
        rows, self._layout, self.name = table.rows(index), layout, table.names[index]
        names = [*layout.node_columns, *(axis.name for axis in layout.grid.axes)]
        self._columns = {name: np.asarray(table.columns[name][rows], dtype=float) for name in names}
        self._log_weights, self._log_prior = (
            np.asarray(values[rows], dtype=float) for values in (table.log_weights, table.log_prior)
        )
        arrays = [*self._columns.values(), self._log_weights, self._log_prior]
        self._key = hash_arrays(repr((layout.node_columns, layout.grid, node_count, is_selection)), arrays)
        # Rounded, so that the last digits of a conversion, which vary among machines, select no other nodes.
        self._seed = int(hash_arrays("", [arrays[0][:8].astype(np.float32)])[:16], 16)

    def draw_half(self, replicate: int = 0) -> Array:
        """A mask of a random half of the rows, rounded up."""
        return np.random.default_rng([self._seed, 0, replicate]).permutation(len(self._log_weights)) % 2 == 0

    def make_table(self, mask: Array | None = None) -> SampleTable:
        """The rows in `mask`, or all, as an estimate of the whole sum."""
        mask = np.ones(len(self._log_weights), dtype=bool) if mask is None else mask
        columns = {name: values[mask] for name, values in self._columns.items()}
        log_weights = self._log_weights[mask] - np.log(mask.mean() or 1)
        return SampleTable(
            [self.name], np.array([0, mask.sum()]), columns, log_weights, self._log_prior[mask]
        )

    def load_estimate(self, cache: FitCache) -> Estimate | None:
        """The cached or a new estimate. None if the samples cannot be fitted, or the fit fails its test."""
        if len(self._log_weights) < MIN_SAMPLES or not self._layout.can_be_fitted:
            return None
        if (arrays := cache.read(self._key)) is None:
            estimate = self._fit_estimate()
            fits = dataclasses.asdict(estimate) if estimate else {}
            arrays = {f"{part}.{name}": array for part, fit in fits.items() for name, array in fit.items()}
            cache.write(self._key, arrays)
        if not arrays:
            return None
        names = [field.name for field in dataclasses.fields(EventFit)]
        return Estimate(
            *(EventFit(*(arrays[f"{part}.{name}"] for name in names)) for part in ("full", "half"))
        )

    def fit_halves(self, count: int) -> list[EventFit]:
        """Fits to `count` more random halves."""
        samples = self._weight_samples()
        return [
            self._fit(samples.select(self.draw_half(index)), index + 1)[0] for index in range(1, count + 1)
        ]

    def _weight_samples(self) -> WeightedSamples:
        return WeightedSamples.from_prior(
            self._columns, self._log_weights, self._log_prior, self._is_selection
        )

    def _fit(
        self, samples: WeightedSamples, stream: int, held_out: WeightedSamples | None = None
    ) -> tuple[EventFit, Array | None]:
        rng, layout = np.random.default_rng([self._seed, 1, stream]), self._layout
        return fit_event(samples, layout.node_columns, self._node_count, layout.grid, rng, held_out)

    def _fit_estimate(self) -> Estimate | None:
        minimum = max(MIN_SAMPLES, MIN_SAMPLES_PER_COLUMN * len(self._columns))
        if not np.isfinite(self._log_prior).all() or any(
            len(np.unique(values[:100_000])) < MIN_SAMPLES / 2 for values in self._columns.values()
        ):
            return None
        try:
            # Columns that determine one another, for example, end in a singular matrix or in NaN.
            with np.errstate(all="ignore"):
                samples, mask = self._weight_samples(), self.draw_half()
                if not samples.effective_count >= minimum:
                    return None
                half, errors = self._fit(samples.select(mask), 1, samples.select(~mask))
                assert errors is not None
                if not (errors[0] < MAX_CHI_SQUARE or errors[1] < HARMLESS_ERROR):
                    return None
                full = self._fit(samples, 0)[0]
        except np.linalg.LinAlgError:
            return None
        return Estimate(full, half) if full.is_finite else None
