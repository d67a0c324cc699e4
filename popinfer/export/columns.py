"""The columns and provenance that every format contains."""

from typing import Any

import numpy as np
import xarray as xr

from popinfer.results import accessors
from popinfer.results.priors import parse_priors
from popinfer.utils.arrays import Array, count_rows

_INTEGER_ATTRIBUTES = ("converged", "published", "seed")
_TEXT_ATTRIBUTES = ("label", "task", "method", "config", "versions", "inputs", "notes", "problems")


def get_parameter_columns(tree: xr.DataTree) -> dict[str, Array]:
    """The draws, and the fixed parameters, which another tool's model also needs."""
    columns = accessors.get_posterior_columns(tree)
    size = count_rows(columns)
    fixed = parse_priors(tree).fixed
    return columns | {name: np.full(size, value) for name, value in fixed.items() if name not in columns}


def get_provenance(tree: xr.DataTree) -> dict[str, Any]:
    numbers = {name: int(tree.attrs[name]) for name in _INTEGER_ATTRIBUTES if name in tree.attrs}
    return numbers | {name: str(tree.attrs[name]) for name in _TEXT_ATTRIBUTES if name in tree.attrs}
