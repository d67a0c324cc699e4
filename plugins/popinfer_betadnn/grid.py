"""A proposal density on a grid: an approximate likelihood times the user's prior."""

from collections.abc import Callable

import numpy as np

from popinfer import Array, Columns
from popinfer.priors import Priors

SEARCH_CELLS, GRID_CELLS = 40, 80  # cells along each parameter
GOLDEN_RATIO = (1 + 5**0.5) / 2
MAX_LOG_DROP = 15.0  # below the maximum of ln L; the grid ends there
TEMPERATURE, TEMPERED_FRACTION = 5.0, 0.1  # a fraction of the draws comes from L^(1 / TEMPERATURE)


class GridDensity:
    """Piecewise constant relative to the prior, on a grid of prior quantiles, so it supports any prior.

    `log_likelihood` is -inf where the prior is cut. `prior_fraction` of the draws come from the prior itself.
    """

    def __init__(
        self, priors: Priors, log_likelihood: Callable[[Columns], Array], prior_fraction: float
    ) -> None:
        self._priors = priors
        self._prior_fraction = prior_fraction
        dimensions = len(priors.free)
        self._low, self._high = np.zeros(dimensions), np.ones(dimensions)
        while self._shrink_bounds(log_likelihood):
            pass
        self._shape = (GRID_CELLS,) * dimensions
        values = log_likelihood(priors.from_unit(self._compute_centers(GRID_CELLS)))
        if values.max() == -np.inf:
            values = np.zeros_like(values)
        drop = values.max() - values
        self._masses = np.zeros_like(drop)
        for temperature, fraction in ((1, 1 - TEMPERED_FRACTION), (TEMPERATURE, TEMPERED_FRACTION)):
            masses = np.where(drop < MAX_LOG_DROP, np.exp(-drop / temperature), 0)
            self._masses += fraction * masses / masses.sum()

    def _compute_centers(self, cell_count: int) -> Array:
        cells = np.indices((cell_count,) * len(self._low)).reshape(len(self._low), -1).T
        return self._low + (self._high - self._low) * (cells + 0.5) / cell_count

    def _shrink_bounds(self, log_likelihood: Callable[[Columns], Array]) -> bool:
        """Shrink the grid to the high-likelihood region. Returns whether to repeat."""
        centers = self._compute_centers(SEARCH_CELLS)
        values = log_likelihood(self._priors.from_unit(centers))
        curvature = _compute_curvature(values.reshape((SEARCH_CELLS,) * len(self._low)))
        # A narrow ridge can peak between cell centers, by up to an eighth of its second difference.
        kept = centers[values + curvature.ravel() / 8 >= values.max() - MAX_LOG_DROP]
        old_width = self._high - self._low
        margin = 1.5 * old_width / SEARCH_CELLS
        self._low = np.maximum(self._low, kept.min(axis=0) - margin)
        self._high = np.minimum(self._high, kept.max(axis=0) + margin)
        return bool((self._high - self._low < 0.8 * old_width).any() and old_width.min() > 1e-9)

    def _sample_cells(self, masses: Array, size: int, rng: np.random.Generator) -> Array:
        """Use a randomly shifted lattice, which has far less quantile noise than independent draws."""
        steps = rng.permutation(size)
        first, second = (steps + rng.random()) / size, (steps * GOLDEN_RATIO + rng.random()) % 1
        edges = np.concatenate([[0], np.cumsum(masses)])
        row_edges = edges[:: len(masses) // GRID_CELLS]
        rows = np.searchsorted(row_edges[:-1], first * edges[-1], "right") - 1
        chosen = np.searchsorted(edges[:-1], row_edges[rows] + second * np.diff(row_edges)[rows], "right") - 1
        cells = np.column_stack(np.unravel_index(chosen, self._shape))
        return self._low + (self._high - self._low) * (cells + rng.random(cells.shape)) / GRID_CELLS

    def draw(self, rng: np.random.Generator, size: int) -> dict[str, Array]:
        unit = self._sample_cells(self._masses, size, rng)
        from_prior = rng.random((size, 1)) < self._prior_fraction
        return self._priors.from_unit(np.where(from_prior, rng.random(unit.shape), unit))

    def draw_coverage_points(self, rng: np.random.Generator, size: int) -> dict[str, Array]:
        """`size` draws from the grid density, followed by `size` uniform draws over its nonzero cells."""
        nonzero = self._masses > 0
        parts = [self._sample_cells(masses, size, rng) for masses in (self._masses, nonzero / nonzero.sum())]
        return self._priors.from_unit(np.vstack(parts))

    def log_ratio(self, columns: Columns) -> Array:
        """ln of the ratio of this density to the prior's."""
        width = (self._high - self._low) / GRID_CELLS
        position = (self._priors.to_unit(columns) - self._low) / width
        inside = ((position >= 0) & (position <= GRID_CELLS)).all(axis=1)
        cells = np.ravel_multi_index(tuple(position.astype(int).T), self._shape, mode="clip")
        on_grid = inside * self._masses[cells] / width.prod()
        with np.errstate(divide="ignore"):
            return np.log((1 - self._prior_fraction) * on_grid + self._prior_fraction)

    def log_density(self, columns: Columns) -> Array:
        return self.log_ratio(columns) + self._priors.log_prob(columns)


def _compute_curvature(values: Array) -> Array:
    """The sum over axes of each cell's negative second difference, clipped at zero. Zero next to a cut."""
    total = np.zeros_like(values)
    for axis in range(values.ndim):
        with np.errstate(invalid="ignore"):
            difference = np.nan_to_num(-np.diff(values, 2, axis), posinf=0).clip(min=0)
        total += np.take(difference, np.arange(values.shape[axis]) - 1, axis, mode="clip")
    return total
