"""Which factors of a population are integrated on shared grids, and which over each event's own nodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from popinfer.catalog import SampleTable
from popinfer.catalog.names import get_physical_range
from popinfer.population.model import PopulationModel
from popinfer.population.product import Population
from popinfer.population.smooth.grid import Axis, Grid
from popinfer.utils.arrays import Array

MAX_GRID_COLUMNS = MAX_NODE_COLUMNS = 4
AXIS_SIZES = {1: (48, 64, 128, 256), 2: (24, 32, 48, 64, 96), 3: (16, 20), 4: (10,)}
"""The permitted numbers of points on an axis, by the number of grid columns."""
MIN_STD = (
    1.2  # of a typical event, in mean grid spacings: a column measured more sharply is left to the nodes
)
TARGET_STD = 2.5  # of the sharpest events, in mean grid spacings
MAX_EXAMINED_EVENTS = 2000
# These are bounded, but too strongly correlated with the masses to be separated from them.
MASS_RATIOS = ("mass_ratio", "symmetric_mass_ratio")


@dataclass(frozen=True)
class Layout:
    """The models that share columns or conditions are always integrated together, as one block."""

    grid: Grid
    grid_blocks: tuple[tuple[PopulationModel, ...], ...]
    """In the order of `grid.axes`."""
    node_models: tuple[PopulationModel, ...]
    node_columns: tuple[str, ...]

    @property
    def can_be_fitted(self) -> bool:
        """If not, no column is fitted: sums over the samples of the others would need the guard."""
        return len(self.node_columns) <= MAX_NODE_COLUMNS


def choose_layout(population: Population, events: SampleTable) -> Layout:
    """Put on the grid the blocks whose columns are bounded and broadly measured, such as spins."""
    candidates = [block for block in _find_blocks(population.models) if _is_bounded(block)]
    stds = {name: _compute_relative_stds(events, name) for block in candidates for name in get_columns(block)}
    # The most broadly measured blocks come first: their plain sums are the noisiest.
    candidates.sort(key=lambda block: -min(np.median(stds[name]) for name in get_columns(block)))
    selected: list[tuple[PopulationModel, ...]] = []
    for block in candidates:
        names = [name for each in (*selected, block) for name in get_columns(each)]
        if len(names) <= MAX_GRID_COLUMNS:
            spacing = 1 / AXIS_SIZES[len(names)][-1]
            if all(np.median(stds[name]) > MIN_STD * spacing for name in names):
                selected.append(block)
    selected.sort(key=get_columns)
    names = [name for block in selected for name in get_columns(block)]
    axes = []
    for name in names:
        sizes, sharpest = AXIS_SIZES[len(names)], np.quantile(stds[name], 0.02)
        axes.append(Axis(name, next((size for size in sizes if sharpest * size > TARGET_STD), sizes[-1])))
    node_models = tuple(model for model in population.models if model.columns[0] not in names)
    node_columns = tuple(name for name in population.columns if name not in names)
    return Layout(Grid(tuple(axes)), tuple(selected), node_models, node_columns)


def get_columns(block: Sequence[PopulationModel]) -> tuple[str, ...]:
    return tuple(name for model in block for name in model.columns)


def _find_blocks(models: Sequence[PopulationModel]) -> Iterator[tuple[PopulationModel, ...]]:
    """The connected components of `models`, where a model is linked to those that describe its conditions."""
    labels = {name: index for index, model in enumerate(models) for name in model.columns}
    for model in models:
        merged = {labels[name] for name in (*model.columns, *model.conditions)}
        labels = {name: min(merged) if label in merged else label for name, label in labels.items()}
    for label in sorted(set(labels.values())):
        yield tuple(model for model in models if labels[model.columns[0]] == label)


def _is_bounded(block: Sequence[PopulationModel]) -> bool:
    return all(
        name not in MASS_RATIOS and all(map(math.isfinite, get_physical_range(name)))
        for name in get_columns(block)
    )


def _compute_relative_stds(events: SampleTable, name: str) -> Array:
    """Each event's standard deviation in the column `name`, as a fraction of its physical range."""
    indices = range(0, len(events), math.ceil(len(events) / MAX_EXAMINED_EVENTS))
    stds = np.array([np.std(events.columns[name][events.rows(index)]) for index in indices])
    return np.asarray(stds / np.ptp(get_physical_range(name)))
