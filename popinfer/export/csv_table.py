"""Export as CSV."""

import csv
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from popinfer.export.columns import get_parameter_columns
from popinfer.results import accessors

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_csv(tree: xr.DataTree, path: Path) -> None:
    """Write one row per draw or, for a comparison or calibration, per method and parameter."""
    has_draws = bool(accessors.get_posterior_columns(tree))
    if has_draws:
        table = pd.DataFrame(get_parameter_columns(tree) | accessors.get_sample_statistics(tree))
    else:
        dims = ["method", "parameter"]
        names = [name for name, values in tree.data_vars.items() if set(values.dims) <= set(dims)]
        table = tree.to_dataset()[names].to_dataframe(dims).reset_index().map(_escape_formula)
    # Text is quoted, so that a spreadsheet that splits at semicolons cannot find a formula inside a cell.
    has_plain_header = has_draws and all(name.isidentifier() for name in table.columns)
    quoting = csv.QUOTE_MINIMAL if has_plain_header else csv.QUOTE_NONNUMERIC
    table.rename(columns=_escape_formula).to_csv(path, index=False, quoting=quoting)


def _escape_formula(cell: Any) -> Any:
    """The apostrophe stops a spreadsheet from evaluating a user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
