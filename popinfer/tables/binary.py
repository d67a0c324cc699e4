"""Tables in numpy's .npy and .npz files. Pickled content is never loaded."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popinfer.tables.limits import MAX_BYTES, check_declared_size
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

MAX_COLUMNS = 1000


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(6)
    if not start.startswith(b"PK\x03\x04"):
        return start == b"\x93NUMPY"
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def read_numpy_file(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, indexed by row number, and the scalars of an .npz file."""

    arrays = _load_arrays(path)
    scalars = {name: array.item() for name, array in arrays.items() if not array.ndim}
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    columns: dict[Any, Array] = dict(arrays)
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        if array.dtype.names:
            columns = {field: array[field] for field in array.dtype.names}
        elif array.ndim == 2 and array.shape[1] > MAX_COLUMNS:
            raise UserError(f"its array has the shape {array.shape}. Save it transposed, as (row, column).")
        elif array.ndim == 2 or name == "arr_0":
            columns = dict(enumerate(np.atleast_2d(array.T)))
    shapes = {column.shape for column in columns.values()}
    if len(shapes) != 1 or len(min(shapes)) != 1 or not min(shapes)[0]:
        raise UserError(
            f"its arrays have the shapes {sorted(array.shape for array in arrays.values())}. Save one array "
            "of shape (row, column), or one-dimensional arrays of equal length."
        )
    columns = {
        name: c.astype(str if c.dtype.kind == "S" else c.dtype.newbyteorder("="))
        for name, c in columns.items()
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, min(shapes)[0] + 1, name="row")), scalars


def _load_arrays(path: Path) -> dict[str, Array]:
    try:
        # Memory mapping fails immediately if the header declares more data than the file holds.
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"arr_0": np.asarray(content)}
        with content:
            declared_bytes = sum(member.file_size for member in content.zip.infolist())
            check_declared_size(path, declared_bytes)
            if declared_bytes > MAX_BYTES:
                raise UserError(f"its arrays exceed the limit of {MAX_BYTES / 1e9:g} GB. Use HDF5.")
            return dict(content)
    except (ValueError, MemoryError) as error:
        raise UserError(
            f"numpy cannot load it ({error}). Save complete arrays of numbers or strings; arrays of Python "
            "objects are pickles, which are never opened."
        ) from None
