"""The tables of NICER samples and of hosts, in any format that a reader plugin takes."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popinfer.catalog.inputs.files import ReaderSelector, read_file
from popinfer.catalog.inputs.origin import attribute_errors_to
from popinfer.catalog.names import WEIGHT_COLUMNS, is_logarithm
from popinfer.catalog.reader import Reader
from popinfer.tables import TableOptions, get_numbers, read_columns, read_table, split_unit
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

WEIGHT_ALIASES = "|".join(name for name in WEIGHT_COLUMNS if not is_logarithm(name))
_LOG_WEIGHT_ALIASES = "|".join(name for name in WEIGHT_COLUMNS if is_logarithm(name) and "log10" not in name)


def read_weighted_table(
    path: Path, aliases: Mapping[str, str], ignored: str, options: TableOptions, section: str
) -> tuple[pd.DataFrame, Array]:
    """The table from `read_columns`, and each row's ln(weight), from a column `weight` or `log_weight`."""
    reader = ReaderSelector().choose(path)
    read = read_table if reader.plugin == "table" else functools.partial(_read_with_plugin, reader)
    aliases = {**aliases, "log_weight": _LOG_WEIGHT_ALIASES, "weight": aliases.get("weight", WEIGHT_ALIASES)}
    table = read_columns(path, aliases, options, section, ignored, read=read)
    if "weight" in table and "log_weight" in table:
        raise UserError(
            f"{path} has both weights and their logarithms. Under {section}, add one to ignore_columns."
        )
    log_weights = np.zeros(len(table))
    if "log_weight" in table:
        log_weights = get_numbers(table, "log_weight", "")
        check_rows(table, log_weights < np.inf, "log_weight is infinite")
    elif "weight" in table:
        weights = get_numbers(table, "weight", "")
        check_rows(table, (weights >= 0) & (weights < np.inf), "weight is negative or infinite")
        log_weights = np.log(weights, out=np.full(len(table), -np.inf), where=weights > 0)
    if log_weights.max() == -np.inf:
        raise UserError(f"{path}: every row has zero weight. Correct the weights.")
    return table, log_weights - log_weights.max()


def check_rows(table: pd.DataFrame, is_valid: Array, description: str) -> None:
    if not is_valid.all():
        row = f"{table.index.name} {table.index[is_valid.argmin()]}"
        raise UserError(f"{table.attrs['source']}: {row}: {description}. Correct it, or remove the row.")


def _read_with_plugin(reader: Reader, path: Path, *_: Any, **__: Any) -> pd.DataFrame:
    """Like `read_table`, for a self-describing format such as HDF5."""
    tables = read_file(reader, path)
    with attribute_errors_to(path):
        table = pd.concat([pd.DataFrame(dict(each.load(each.columns))) for each in tables])
    table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    table.attrs = {"source": str(path), "units": {label: split_unit(str(label))[1] for label in table}}
    return table
