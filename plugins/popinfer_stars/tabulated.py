"""The `tabulated` plugin: one table or mass-radius-Λ curve, or a discrete prior over several."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from popinfer import Array, EquationOfState, Stars, UserError
from popinfer.plugin import InputFiles, find_file
from popinfer.priors import PriorSpec, WeightedCategorical
from popinfer.stars import LOG_DENSITY, LOG_PRESSURE, fit_chains
from popinfer.tables import TableOptions
from popinfer_stars.star_curves import StarCurve
from popinfer_stars.tables import Table, load_lal_table, read_eos_file
from popinfer_stars.units import UnitSystem
from popinfer_stars.weights import is_numerically_sorted, read_weights

MAX_TABLES = 100_000

_NO_SPEED_LIMIT = 1e6
_CORE_DENSITY = 3e13  # g/cm³
_TOLERANCES = 1e-3, 4e-5  # in ln ρ, below and above _CORE_DENSITY


def _find_weights(weights: Any, info: ValidationInfo) -> Any:
    if isinstance(weights, str | Path):
        return find_file(weights, info)
    try:
        return np.array(weights, float).reshape(len(weights)).tolist()
    except TypeError, ValueError:
        raise UserError(f"give a list of numbers or a file name, not {weights!r:.80}.") from None


class Tabulated(EquationOfState, TableOptions):
    """Tables or mass-radius-Λ curves. A single entry has no parameter; `eos_index` selects among several.

    The index counts from 0, through the names and then the files. By default the prior has no cuts.
    """

    name: Annotated[list[str], BeforeValidator(lambda name: [name] if isinstance(name, str) else name)] = (
        Field(default_factory=list)
    )
    """One of LAL's named equations of state, such as "SLY", or a list of them."""
    files: InputFiles = Field(default_factory=list, max_length=MAX_TABLES)
    """Tables with the columns `pressure` and `energy_density`, or curves with `mass`, `radius` and `lambda`.
    LAL's and RNS's formats need no header, nor does CompOSE's eos.thermo with its eos.nb beside it."""
    units: UnitSystem | None = None
    """The units of pressure and energy density, if the header omits them: "nuclear" (MeV/fm³), "cgs"
    (dyn/cm² or g/cm³) or "geometrized" (m⁻²)."""
    weights: Annotated[list[float] | Path, BeforeValidator(_find_weights)] = Field(default_factory=list)
    """The prior weight of each name and file: a list, or a file with one column or with the columns `name`
    and `weight`. The default is equal weights."""
    truncated: bool = False
    """Declares that no star is denser than the last row, although the mass has not peaked there. Otherwise a
    result that depends on the missing stars is flagged."""
    min_max_mass: float = Field(0.0, ge=0)
    """Prior cut: the lower limit on the maximum neutron-star mass (M☉)."""
    max_sound_speed: float = Field(_NO_SPEED_LIMIT, gt=0)
    """Prior cut: the upper limit on the sound speed (c), up to the centre of the maximum-mass star."""

    @model_validator(mode="wrap")
    @classmethod
    def _read_files(
        cls, options: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        eos = validate(options)
        if not isinstance(options, Mapping):
            return eos
        if not eos.tables:
            raise UserError('name a table, as name = "SLY" or files = ["FILE"].')
        for file in eos.files:
            if file.suffix == ".thermo":
                find_file(file.with_suffix(".nb"), info)  # so that results record its hash too
        if not eos.has_table and eos.max_sound_speed < _NO_SPEED_LIMIT:
            raise UserError("a mass-radius-Λ curve has no sound speed. Remove max_sound_speed.")
        patterns = options.get("files", [])
        pattern_count = len(patterns) if isinstance(patterns, list | tuple) else 1
        eos._read_prior_weights(from_patterns=pattern_count < len(eos.files))
        return eos

    def _read_prior_weights(self, from_patterns: bool) -> Array:
        labels = self.labels("eos_index")
        if isinstance(self.weights, Path):
            is_ambiguous = from_patterns and not is_numerically_sorted(labels[len(self.name) :])
            weights = read_weights(self.weights, labels, is_ambiguous)
        else:
            weights = np.array(self.weights or [1.0] * len(labels))
        if len(weights) != len(labels):
            raise UserError(f"weights has {len(weights):,} values for {len(labels):,} equations of state.")
        if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise UserError("weights must be finite, non-negative and not all zero.")
        return weights

    @functools.cached_property
    def _prior_weights(self) -> Array:
        return self._read_prior_weights(from_patterns=False)

    @functools.cached_property
    def tables(self) -> list[Table | StarCurve]:
        named = [load_lal_table(name) for name in self.name]
        return [*named, *(read_eos_file(file, self, self.units) for file in self.files)]

    @functools.cached_property
    def _simplified(self) -> dict[int, Array]:
        return {i: _simplify_table(entry) for i, entry in enumerate(self.tables) if isinstance(entry, Table)}

    @functools.cached_property
    def _curves(self) -> dict[int, StarCurve]:
        return {i: entry for i, entry in enumerate(self.tables) if isinstance(entry, StarCurve)}

    @property
    def has_table(self) -> bool:
        return not self._curves

    @functools.cached_property
    def min_mass(self) -> float:
        return max((curve.min_mass for curve in self._curves.values()), default=0.0)

    def default_priors(self) -> Mapping[str, PriorSpec]:
        if len(self.tables) == 1:
            return {}
        if self.weights:
            return {"eos_index": WeightedCategorical(len(self.tables), self._prior_weights.tolist())}
        return {"eos_index": f"Categorical({len(self.tables)})"}

    def _select_entries[Entry](self, entries: Mapping[int, Entry], parameters: Array) -> dict[int, Entry]:
        """By row of `parameters`: the entry of its index, if there is one."""
        indices = parameters[:, 0].tolist() if self.names else [0] * len(parameters)
        return {row: entries[index] for row, index in enumerate(indices) if index in entries}

    def table(self, parameters: Array) -> tuple[Array, Array]:
        selected = self._select_entries(self._simplified, parameters)
        rows = max((table.shape[1] for table in selected.values()), default=2)
        columns = np.full((2, len(parameters), rows), np.nan)
        for point, table in selected.items():
            columns[:, point, : table.shape[1]] = table
        return columns[0], columns[1]

    def get_sequences(self, parameters: Array) -> dict[int, Array]:
        """By row of `parameters`: the stars of an entry that is a curve. Its `table` is all NaN."""
        return {row: curve.sequence for row, curve in self._select_entries(self._curves, parameters).items()}

    def admits(self, parameters: Array) -> Array:
        is_integer = parameters == np.floor(parameters)
        return (is_integer & (parameters >= 0) & (parameters < len(self.tables))).all(axis=1)

    def allows(self, parameters: Array, stars: Stars) -> Array:
        if not self.has_table:
            stars = stars._replace(max_sound_speed=np.zeros(len(parameters)))
        return super().allows(parameters, stars)

    def labels(self, name: str) -> list[str]:
        """A file's name, or its path below the common directory if names repeat, as CompOSE's do."""
        if len({file.name for file in self.files}) == len(self.files):
            return [*self.name, *(file.name for file in self.files)]
        root = os.path.commonpath([file.parent for file in self.files])
        return [*self.name, *(file.relative_to(root).as_posix() for file in self.files)]

    def identity(self) -> dict[str, Any]:
        return {"plugin": "tabulated", "tables": [table.compute_digest() for table in self.tables]}


def _simplify_table(table: Table) -> Array:
    """Pressure and energy density (2, rows), without rows that a longer polytrope reproduces to tolerance.

    Each row costs a solver step. Every row after the last one kept narrows the range of allowed slopes.
    """
    columns = np.stack([table.pressure, table.energy])[:, table.energy > 0]
    (chain,) = fit_chains(*np.ascontiguousarray(columns)[:, None])
    xs, ys = chain[:, LOG_PRESSURE].tolist(), chain[:, LOG_DENSITY].tolist()
    tolerances = np.where(columns[1] < _CORE_DENSITY, *_TOLERANCES).tolist()
    kept, low, high = [0], -np.inf, np.inf
    for row in range(1, len(xs) - 1):
        x, y = xs[kept[-1]], ys[kept[-1]]
        if xs[row] > x:
            low = max(low, (ys[row] - y - tolerances[row]) / (xs[row] - x))
            high = min(high, (ys[row] - y + tolerances[row]) / (xs[row] - x))
        if not (xs[row + 1] > xs[row] > x and low <= (ys[row + 1] - y) / (xs[row + 1] - x) <= high):
            kept.append(row)
            low, high = -np.inf, np.inf
    return columns[:, [*kept, -1]]
