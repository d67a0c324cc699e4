"""Binned kernel density estimates, corrected at prior bounds and adapted to strong correlations."""

import contourpy
import numpy as np
from matplotlib.path import Path

from popinfer.utils.arrays import Array, compute_midpoints

GRID_SIZE = 48
MIN_DRAWS = 20  # for a credible region
_PADDED_SHAPE = (3 * GRID_SIZE // 2,) * 2
_Y_FREQUENCIES, _X_FREQUENCIES = np.fft.fftfreq(_PADDED_SHAPE[0])[:, None], np.fft.rfftfreq(_PADDED_SHAPE[1])
_BIN_WIDTHS = np.r_[0.5, np.ones(GRID_SIZE - 2), 0.5]
_AREA_SPECTRUM = np.fft.rfft2(np.outer(_BIN_WIDTHS, _BIN_WIDTHS), _PADDED_SHAPE)


def compute_range(draws: Array, tail_fraction: float = 0.0005) -> tuple[float, float]:
    low, high = np.quantile(draws, (tail_fraction, 1 - tail_fraction))
    if low == high:
        low, high = draws.min(), draws.max()
    padding = 0.0 if high > low else 1e-3 * (abs(low) or 1.0)
    return float(low - padding), float(high + padding)


def estimate_marginal(draws: Array, bin_count: int = 100) -> tuple[Array, Array]:
    """A grid over the range of `draws` and their density on it, with the kernel reflected at both ends."""
    low, high = compute_range(draws)
    counts, edges = np.histogram(draws - low, bin_count, (0, high - low))
    centers = compute_midpoints(edges)
    quartiles = np.quantile(draws, (0.25, 0.75))
    scale = min(draws.std(), np.ptp(quartiles) / 1.35)
    bandwidth = max(1.06 * scale * len(draws) ** -0.2, edges[1])
    grid = np.concatenate([[0], centers, edges[-1:]])
    images = (centers, -centers, 2 * edges[-1] - centers)
    # The exponent is capped, because exponentials that underflow are slow.
    kernel = sum(
        np.exp(-0.5 * np.minimum(((grid[:, None] - image) / bandwidth) ** 2, 99)) for image in images
    )
    return low + grid, kernel @ counts / (len(draws) * bandwidth * np.sqrt(2 * np.pi))


def _compute_padded_range(draws: Array) -> tuple[float, float]:
    """The range of `draws`, extended by 10% at each end that has a tail and not a hard bound."""
    low, high = compute_range(draws)
    gaps = np.diff(np.quantile(draws, (0, 0.01, 0.02, 0.98, 0.99, 1)))
    padding = 0.1 * (high - low)
    return low - padding * (gaps[0] > 2 * gaps[1]), high + padding * (gaps[-1] > 2 * gaps[-2])


class GriddedDraws:
    """One parameter's draws as fractional indices into a grid over their range."""

    def __init__(self, draws: Array) -> None:
        finite = draws[np.isfinite(draws)]
        low, high = _compute_padded_range(finite) if len(finite) else (0.0, 1.0)
        self.grid = np.linspace(low, high, GRID_SIZE)
        self.indices = (draws - low) / (high - low) * (GRID_SIZE - 1)
        self.in_range = (draws >= low) & (draws <= high) & bool(np.any(finite != finite[:1]))


def compute_credible_regions(x: GriddedDraws, y: GriddedDraws, levels: tuple[float, ...]) -> list[Path]:
    """For each probability in `levels`, the boundary of the highest-density region that contains it."""
    in_range = x.in_range & y.in_range
    points = np.array([y.indices[in_range], x.indices[in_range]])
    if (draw_count := points.shape[1]) < MIN_DRAWS:
        return []
    bins = (np.array([GRID_SIZE, 1]) @ np.rint(points)).astype(int)
    counts = np.bincount(bins, minlength=GRID_SIZE**2).reshape(GRID_SIZE, GRID_SIZE)
    # The kernel's covariance follows Scott's rule, with a floor at the grid spacing.
    (yy, xy), (_, xx) = np.cov(points) * draw_count ** (-1 / 3) + 0.6 * np.eye(2)
    exponent = yy * _Y_FREQUENCIES**2 + 2 * xy * _Y_FREQUENCIES * _X_FREQUENCIES + xx * _X_FREQUENCIES**2
    kernel = np.exp(-np.minimum(2 * np.pi**2 * exponent, 99))
    spectra = np.array([np.fft.rfft2(counts, _PADDED_SHAPE), _AREA_SPECTRUM])
    smoothed, area = np.fft.irfft2(spectra * kernel, _PADDED_SHAPE)[:, :GRID_SIZE, :GRID_SIZE]
    # Dividing by the smoothed area corrects for the kernel mass outside the grid.
    density = smoothed / area
    # Thresholds are quantiles of the density at the draws, so that smoothing does not inflate the regions.
    sorted_density = np.sort(density.ravel()[bins])
    # Axes.contourf would need an Axes for each pair of parameters, and is several times slower.
    generator = contourpy.contour_generator(x.grid, y.grid, density, fill_type="ChunkCombinedCode")
    regions = (generator.filled(sorted_density[int((1 - level) * draw_count)], np.inf) for level in levels)
    return [Path(vertices, codes) for (vertices,), (codes,) in regions if vertices is not None]  # type: ignore[misc]
