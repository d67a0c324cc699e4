"""Read a table of any supported format, and extract validated numeric columns."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popinfer.tables.binary import is_numpy_file, read_numpy_file
from popinfer.tables.layout import Identify
from popinfer.tables.text import read_layout, read_rows
from popinfer.tables.units import get_unit_factor, split_bracketed_unit, split_unit
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

INDEX_LABEL = "Unnamed: 0"
"""The label of a first column that the header does not name, as in pandas."""


def read_table(
    path: Path,
    column_names: Sequence[str] | None = None,
    *,
    identify: Identify = lambda label: None,
    is_text: Callable[[str], bool] = lambda label: False,
    allow_preamble: bool = False,
) -> pd.DataFrame:
    """Read a text table (plain or gzipped), an .npy file or an .npz file.

    The index holds line numbers. Columns are labelled by `column_names`, else by the header, else by
    position. Blank cells are NaN and cells that are not numbers stay text: `get_numbers` checks both.
    `identify` distinguishes a header from a title. `is_text` selects columns to keep as strings, such as 007.

    `attrs` holds `source` (the path), `units` (by label), `scalars` (of an .npz file) and `preamble`: with
    `allow_preamble`, the numbers of a first row that is shorter than the others.
    """
    scalars: dict[str, Any] = {}
    preamble: list[float] = []
    try:
        if is_numpy_file(path):
            table, scalars = read_numpy_file(path)
            header = [label if isinstance(label, str) else "" for label in table.columns]
            labels, units = _make_labels(header, column_names, identify)
        else:
            layout, preamble = read_layout(path, identify, allow_preamble)
            header = layout.labels
            labels, units = _make_labels(header, column_names, identify)
            text_indices = [i for i, label in enumerate(labels) if isinstance(label, str) and is_text(label)]
            table = read_rows(path, layout, text_indices)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        raise UserError(f"{path}: cannot be read ({error!s:.200}). Check that it is complete.") from error
    table.columns = labels
    unnamed = [label for label in labels if str(label).startswith("Unnamed: ")]
    for label in unnamed:
        if _is_redundant(table[label]):
            del table[label]
    table.attrs = {"source": str(path), "units": units, "scalars": scalars, "preamble": preamble}
    return table


def _make_labels(
    header: Sequence[str], column_names: Sequence[str] | None, identify: Identify
) -> tuple[list[Any], dict[Any, str]]:
    """Each column's label, and the units that the header or `column_names` state."""
    names = [split_bracketed_unit(text)[0] for text in header]
    units = [split_unit(text)[1] for text in header]
    if column_names:
        if any(names) and not names[0] and len(column_names) == len(names) - 1:
            column_names = ["", *column_names]
        if len(column_names) != len(names):
            raise UserError(
                f"it has {len(names)} columns, but columns lists {len(column_names)} names. Name each one."
            )
        header = column_names
        stated_names, names = names, [split_bracketed_unit(text)[0] for text in header]
        units = [unit or split_unit(text)[1] for unit, text in zip(units, header, strict=True)]
        for stated, name in zip(stated_names, names, strict=True):
            if identify(stated) and identify(stated) != identify(name):
                raise UserError(
                    f"its header has {stated!r} where columns has {name!r}. Remove columns, which is for "
                    "files without a header; to change a name, use rename."
                )
    elif not any(names):
        return list(range(len(names))), {}
    counts = Counter(names)
    labels = [
        (name if counts[name] == 1 else text) or f"Unnamed: {index}"
        for index, (name, text) in enumerate(zip(names, header, strict=True))
    ]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise UserError(f"the column {repeated[0]!r} is named twice. Rename one in the header.")
    return labels, {label: unit for label, unit in zip(labels, units, strict=True) if unit}


def _is_redundant(column: pd.Series) -> bool:
    """Whether an unnamed column is blank, or only numbers the rows."""
    is_row_number = column.name == INDEX_LABEL and column.dtype.kind in "iu" and column.is_unique
    return bool(is_row_number or column.isna().all())


def get_numbers(table: pd.DataFrame, label: Any, unit: str | None = None, allow_nan: bool = False) -> Array:
    """A column of `read_table` as floats, converted to `unit` if the header states another.

    A non-numeric cell raises `UserError` with its line. So does a blank or NaN cell, unless `allow_nan`.
    """
    column, source = table[label], table.attrs["source"]
    name = f"column {label + 1}" if isinstance(label, int) else label
    if column.dtype.kind not in "fiub":
        for line, cell in column.items():
            if not isinstance(cell, float | int):
                raise UserError(
                    f"{source}: {table.index.name} {line}: {name} is {cell!r:.80}, which is not a number in "
                    'the notation of the other rows. Correct it; if the line is not data, begin it with "# ".'
                )
    values = column.to_numpy(float)
    if not allow_nan and (missing := np.isnan(values)).any():
        line = table.index[missing.argmax()]
        raise UserError(f"{source}: {table.index.name} {line}: {name} is blank or NaN. Fill in or remove it.")
    if unit is None:
        return values
    try:
        return values * get_unit_factor(label, table.attrs["units"].get(label, ""), unit)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
