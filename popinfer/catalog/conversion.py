"""Compute derived columns and the log prior, in chunks that bound the memory, and validate every sample."""

import math
from collections.abc import Sequence

import numpy as np

from popinfer.catalog.coordinates import Cosmology, Rule
from popinfer.catalog.names import get_physical_range
from popinfer.catalog.prior.terms import Term
from popinfer.catalog.table import make_constant_column
from popinfer.utils.arrays import Array, Columns

CHUNK_ROWS = 1 << 16
ROUNDING_TOLERANCE = 1e-5  # relative; a file's rounding may put a value this far past a bound


class InvalidSampleError(Exception):
    """An invalid value at `row`. `EventSet` converts it to a `UserError` that names the event."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def check_range(name: str, values: Array, bounds: tuple[float, float], prior: str = "") -> Array:
    """Clip `values` that exceed `bounds` by rounding only; raise `InvalidSampleError` for any others."""
    low, high = bounds
    minimum, maximum = values.min(), values.max()
    if low <= minimum and maximum <= high and math.isfinite(minimum) and math.isfinite(maximum):
        return values
    lowest, highest = low - ROUNDING_TOLERANCE * abs(low), high + ROUNDING_TOLERANCE * abs(high)
    is_invalid = ~np.isfinite(values) | (values < lowest) | (values > highest)
    if not is_invalid.any():
        return np.clip(values, low, high)
    row = int(np.argmax(is_invalid))
    if not np.isfinite(values[row]):
        cause = "which is not a finite number. Correct or remove that sample"
    elif prior:
        cause = f"outside its stated prior, {prior}. State the prior that the samples were drawn with"
    elif name == "mass_ratio":
        cause = (
            "where it must be mass_2 / mass_1, at most 1. If the column is mass_1 / mass_2, invert it; "
            "if body 2 is the heavier, swap every parameter of the two bodies in those samples"
        )
    else:
        cause = f"outside its physical range, {low:g} to {high:g}. Check the column's meaning and units"
    raise InvalidSampleError(row, f"{name} is {values[row]:g}, {cause}.")


def convert_columns(
    stored: Columns,
    rules: Sequence[Rule],
    cosmology: Cosmology,
    requested: Sequence[str],
    terms: Sequence[Term],
    row_count: int,
) -> tuple[dict[str, Array], Array]:
    """The `requested` columns, and the log prior, which is the sum of `terms`."""
    stored = {name: check_range(name, values, get_physical_range(name)) for name, values in stored.items()}
    derived = {name: np.empty(row_count) for name in requested if name not in stored}
    log_prior = None
    for start in range(0, row_count, CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        values = {name: column[rows] for name, column in stored.items()}
        try:
            with np.errstate(all="ignore"):
                for rule in rules:
                    values[rule.target] = rule.apply(values, cosmology)
                for name, column in derived.items():
                    column[rows] = check_range(name, values[name], get_physical_range(name))
                total = sum((_evaluate_term(term, values) for term in terms), start=np.zeros(()))
        except InvalidSampleError as error:
            error.row += start
            raise
        if np.ndim(total):
            log_prior = np.empty(row_count) if log_prior is None else log_prior
            log_prior[rows] = total
    columns = {name: derived[name] if name in derived else stored[name] for name in requested}
    return columns, make_constant_column(row_count, float(total)) if log_prior is None else log_prior


def _evaluate_term(term: Term, values: Columns) -> Array | float:
    columns = [values[name] for name in term.uses]
    if columns:
        columns[0] = check_range(term.uses[0], columns[0], term.bounds, term.text)
    log_density = term.log_density(*columns)
    if not np.isfinite(log_density).all():
        row = int(np.argmin(np.isfinite(log_density)))
        location = ", ".join(f"{name} is {values[name][row]:g}" for name in term.uses)
        raise InvalidSampleError(
            row,
            f"{location}, where the sampling prior ({term.text}) is not positive and finite. "
            "Check the prior, or remove that sample.",
        )
    return log_density
