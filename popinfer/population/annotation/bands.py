"""The distribution of each source parameter and of dependent pairs, with credible bands, for any model."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from popinfer.catalog.names import get_physical_range
from popinfer.population.annotation import correlations, marginals
from popinfer.population.checked_calls import draw_sources
from popinfer.population.model import PopulationModel
from popinfer.posterior import band
from popinfer.utils import compute_midpoints, count_rows, get_point, select_rows
from popinfer.utils.arrays import Array, Columns

CURVE_COUNT = 200
CELL_COUNT = 120
MOMENT_COLUMNS = ("5th_percentile", "median", "95th_percentile")
RANGE_POINT_COUNT, RANGE_DRAW_COUNT = 12, 2000  # of the draws that set each column's range
MIN_DEPENDENCE = 0.03  # in total variation, of a pair of columns that is stored
MAX_PAIRS = 4  # of one model's own columns; those with its conditions are all stored
MIN_SECONDARY_FRACTION = 0.5  # of the lowest primary mass, where the grid of the secondary begins
MASS_PERCENTILES = {"1st": 0.01, "99th": 0.99}
HISTOGRAM_COARSENING = 5  # cells that are merged along each axis of a histogram of two columns


@dataclass
class _Summaries:
    """Collects the groups and moments. A row of an array after those of `rows` is the true population's."""

    rows: Array
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    moments: dict[str, Array] = field(default_factory=dict)

    def _split_truth(self, values: Array) -> tuple[Array, Array | None]:
        return values[: len(self.rows)], values[-1] if len(values) > len(self.rows) else None

    def add_marginal(self, name: str, grid: Array, densities: Array, identical: Sequence[str]) -> None:
        """Columns with `identical` distributions, such as two spins, get one band."""
        curves, true_curve = self._split_truth(densities)
        if name == identical[0]:
            titles = {"title": f"Distribution of {' and '.join(identical)}"} if len(identical) > 1 else {}
            log_axes = "y" if _is_logarithmic(name, grid) else ""
            dataset = band({name: grid}, "probability_density", curves, true_curve, log_axes)
            self.groups[f"bands/{name}"] = dataset.assign_attrs(titles)
        self.moments |= _compute_moments(name, grid, curves)
        axes = {"posterior_index": self.rows, name: grid}
        self.groups[f"distributions/{name}"] = xr.Dataset(
            {"probability_density": (tuple(axes), curves.astype(np.float32))}, axes
        )

    def add_pair(self, edges: Columns, probabilities: Array) -> None:
        first, second = edges
        cells, true_cells = self._split_truth(probabilities)
        self.moments[f"rank correlation of {first} and {second}"] = rho = (
            correlations.compute_rank_correlation(cells)
        )
        attributes = {
            "log": "".join(
                axis for axis, item in zip("xy", edges.items(), strict=True) if _is_logarithmic(*item)
            ),
            "rank_correlation": np.quantile(rho, [0.05, 0.5, 0.95]),
        }
        joint = correlations.make_joint_group(edges, cells, true_cells)
        conditional = correlations.make_conditional_group(edges, cells, true_cells)
        self.groups[f"joint/{first}-{second}"] = joint.assign_attrs(attributes)
        self.groups[f"conditionals/{second}-given-{first}"] = conditional.assign_attrs(attributes)


def compute_distributions(
    models: Sequence[PopulationModel],
    hyper: Columns,
    rows: Array,
    rng: np.random.Generator,
    truth: Mapping[str, float],
) -> dict[str, xr.Dataset]:
    """The groups under `distributions/`, `bands/`, `joint/` and `conditionals/`, and `tables/moments`.

    They come from a random subset of `rows`. In `models`, conditions come first.
    """
    summaries = _Summaries(np.sort(rng.permutation(rows)[:CURVE_COUNT]))
    hyper = select_rows(hyper, summaries.rows)
    if hyper.keys() <= truth.keys():
        hyper = {name: np.append(values, truth[name]) for name, values in hyper.items()}
    points = [get_point(hyper, -row) for row in range(min(RANGE_POINT_COUNT, count_rows(hyper)))]
    draws: list[dict[str, Array]] = [{} for _ in points]
    edges: dict[str, Array] = {}
    for model in models:
        for point, drawn in zip(points, draws, strict=True):
            drawn |= draw_sources(model, point, RANGE_DRAW_COUNT, rng, drawn)
        for name in model.columns:
            edges[name] = _make_edges(np.concatenate([each[name] for each in draws]), name)
        _summarize_model(summaries, marginals.select_ancestors(models, model.columns), hyper, edges, rng)
    quantiles = np.quantile(list(summaries.moments.values()), [0.05, 0.5, 0.95], axis=1)
    summaries.groups["tables/moments"] = xr.Dataset(
        {name: ("quantity", values) for name, values in zip(MOMENT_COLUMNS, quantiles, strict=True)},
        {"quantity": list(summaries.moments)},
        {"title": "Moments of the population", "caption": "These can be compared between models."},
    )
    return summaries.groups


def _summarize_model(
    summaries: _Summaries,
    models: Sequence[PopulationModel],
    hyper: Columns,
    all_edges: Columns,
    rng: np.random.Generator,
) -> None:
    """Add the columns of the last of `models`. The others are those that it is conditioned on."""
    columns, conditions = models[-1].columns, models[-1].conditions
    edges = {name: all_edges[name] for model in models for name in model.columns}
    own_pairs = list(itertools.combinations(columns, 2))
    pairs = list(itertools.product(conditions, columns))
    requested = [*((name,) for name in columns), *pairs, *own_pairs]
    if terms := marginals.expand_if_small(models):
        cells, step = marginals.integrate_cells(terms, hyper, edges, requested), 1
    else:
        cells, step = marginals.bin_draws(models, hyper, edges, requested, rng), HISTOGRAM_COARSENING
    densities = {name: cells[name,] / np.diff(edges[name]) for name in columns}
    identical = {
        name: [
            other
            for other in columns
            if np.allclose(edges[name], edges[other]) and np.allclose(densities[name], densities[other])
        ]
        for name in columns
    }
    for name in columns:
        summaries.add_marginal(name, compute_midpoints(edges[name]), densities[name], identical[name])
    if (masses := cells.get(("mass_1_source", "mass_ratio"))) is not None:
        secondary = _compute_secondary_density(masses, edges["mass_1_source"], edges["mass_ratio"])
        summaries.add_marginal("mass_2_source", *secondary, ["mass_2_source"])
    # Of columns with identical distributions, the first stands for all.
    own_pairs = [pair for pair in own_pairs if all(identical[name][0] == name for name in pair)]
    pairs = [pair for pair in pairs if identical[pair[1]][0] == pair[1]]
    merged = {pair: _merge_cells(cells[pair], step) for pair in pairs + own_pairs}
    dependence = {
        pair: correlations.measure_dependence(merged[pair], is_noisy=step > 1) for pair in own_pairs
    }
    strongest = sorted(own_pairs, key=lambda pair: -dependence[pair])[:MAX_PAIRS]
    for pair in pairs + [pair for pair in strongest if dependence[pair] > MIN_DEPENDENCE]:
        summaries.add_pair({name: edges[name][::step] for name in pair}, merged[pair])


def _compute_secondary_density(cells: Array, primary_edges: Array, ratio_edges: Array) -> tuple[Array, Array]:
    """A grid of m2 and its density (point, grid), from probabilities (point, m1 cell, mass ratio cell)."""
    primaries = compute_midpoints(primary_edges)
    edges = np.geomspace(primary_edges[0] * MIN_SECONDARY_FRACTION, primary_edges[-1], CELL_COUNT + 1)
    cdf = np.zeros((len(cells), len(edges)))
    for primary, row in zip(primaries, cells.swapaxes(0, 1), strict=True):
        cdf += row @ np.clip((edges / primary - ratio_edges[:-1, None]) / np.diff(ratio_edges)[:, None], 0, 1)
    return compute_midpoints(edges), np.diff(cdf) / np.diff(edges)


def _merge_cells(cells: Array, step: int) -> Array:
    """Sum blocks of `step` × `step` cells."""
    size = CELL_COUNT // step
    return cells if step == 1 else cells.reshape(-1, size, step, size, step).sum(axis=(2, 4))


def _is_logarithmic(name: str, grid: Array) -> bool:
    return bool(is_mass(name) and grid[-1] > 10 * grid[0] > 0)


def _compute_moments(name: str, grid: Array, curves: Array) -> dict[str, Array]:
    probabilities = curves * np.gradient(grid)
    probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)
    mean = probabilities @ grid
    std = np.sqrt((probabilities * (grid - mean[:, None]) ** 2).sum(axis=1))
    moments = {f"mean of {name}": mean, f"standard deviation of {name}": std}
    cdfs = np.cumsum(probabilities, axis=1) - probabilities / 2
    for ordinal, level in MASS_PERCENTILES.items() if is_mass(name) else ():
        moments[f"{ordinal} percentile of {name}"] = np.array([np.interp(level, cdf, grid) for cdf in cdfs])
    return moments


def is_mass(name: str) -> bool:
    return "mass" in name and "ratio" not in name


def _make_edges(values: Array, name: str) -> Array:
    """Cell edges over the range of `values`, or over the physical range if they span a quarter of it."""
    low, high = values.min(), values.max()
    if is_mass(name) and low > 0:
        return np.geomspace(0.95 * low, high * (high / low) ** 0.05, CELL_COUNT + 1)
    minimum, maximum = get_physical_range(name)
    if high - low > (maximum - minimum) / 4:
        return np.linspace(minimum, maximum, CELL_COUNT + 1)
    start = minimum if 0 <= low - minimum < (high - low) / 4 else low
    return np.linspace(start, max(high, low + 1e-9), CELL_COUNT + 1)
