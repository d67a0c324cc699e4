"""Tables in HDF5: a compound dataset, or a group with one dataset per column."""

import math
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from popinfer import Array, Columns, Samples, UserError
from popinfer.catalog import check_size
from popinfer.tables import check_declared_size
from popinfer_formats.parsing.content import has_signature


class RootListing(NamedTuple):
    """The names at a file's root, which identify its format. Empty for a file that is not HDF5."""

    members: Collection[str] = ()
    attributes: Collection[str] = ()

    @property
    def is_netcdf(self) -> bool:
        return "_NCProperties" in self.attributes


class Table(NamedTuple):
    """The real-valued columns of the group or compound dataset at `location`."""

    location: str
    columns: Sequence[str]
    shape: tuple[int, ...]
    """The most common shape among the columns."""
    is_regular: bool
    """Whether every column has that shape."""
    units: dict[str, str]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def is_hdf5(path: Path) -> bool:
    return has_signature(path, b"\x89HDF\r\n\x1a\n")


def list_root(path: Path) -> RootListing:
    if not is_hdf5(path):
        return RootListing()
    with open_file(path) as file:
        check_size(0, len(file))
        return RootListing(frozenset(file), frozenset(file.attrs))


def open_file(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)  # many cluster file systems do not support locks
    except OSError:
        return h5py.File(path, "r")  # `locking` must match if the user's code already has the file open


def is_group(node: Any) -> bool:
    return isinstance(node, h5py.Group)


def get_field_names(node: Any) -> Sequence[str]:
    """The fields of a compound dataset; empty for any other node."""
    return (node.dtype.names or ()) if isinstance(node, h5py.Dataset) else ()


def read_dataset(path: Path, dataset: h5py.Dataset) -> Array:
    check_declared_size(path, dataset.nbytes)
    return np.asarray(dataset[()])


def decode_text(value: Any) -> str:
    """A string that may be stored as bytes, or as the first element of an array."""
    item = np.asarray(value).flat[0]
    return item.decode() if isinstance(item, bytes) else str(item)


def read_text(path: Path, node: Any) -> str:
    """The string in a dataset; empty if `node` is anything else."""
    return decode_text(read_dataset(path, node)) if isinstance(node, h5py.Dataset) and node.size else ""


def inspect_table(node: Any, exclude: Collection[str] = ()) -> Table:
    """Describe a table without reading its values. A node that is no table gives one with no columns."""
    units = {}
    if is_group(node):
        shapes = {}
        for name in (name for name in node if name not in exclude):
            child = node[name]
            is_array = isinstance(child, h5py.Dataset) and child.shape
            # Dimension scales, such as netCDF's coordinates, label an axis and are not columns.
            if is_array and child.dtype.kind in "fiub" and not child.is_scale:
                shapes[name], attributes = child.shape, child.attrs
                if key := next((key for key in ("units", "unit") if key in attributes), None):
                    units[name] = decode_text(attributes[key])
    else:
        fields = [name for name in get_field_names(node) if name not in exclude]
        shapes = {name: node.shape for name in fields if node.dtype[name].kind in "fiub"}
    shape = statistics.mode(shapes.values()) if shapes else (0,)
    return Table(node.name, list(shapes), shape, len(set(shapes.values())) < 2, units)


def make_samples(path: Path, tables: Sequence[Table], **fields: Any) -> Samples:
    """The concatenated tables, loaded on demand. They are one event unless `fields` has names and counts."""
    row_count = sum(table.size for table in tables)
    check_size(row_count)
    check_declared_size(path, 8 * row_count)

    def load(names: Sequence[str]) -> Columns:
        columns = {name: np.empty(row_count) for name in names}
        start = 0
        with open_file(path) as file:
            for table in tables:
                node = file[table.location]
                if not is_group(node):
                    check_declared_size(path, node.nbytes)
                    node = node.fields(list(columns))[()]
                for name, column in columns.items():
                    column[start : start + table.size] = _read_column(node[name], name, table)
                start += table.size
        return columns

    return Samples(tables[0].columns, load, **{"counts": [row_count], **fields})


def _read_column(column: h5py.Dataset | Array, name: str, table: Table) -> Array:
    if [n for n in column.shape if n != 1] != [n for n in table.shape if n != 1]:
        raise UserError(
            f"{name} in {table.location[1:] or '/'!r} has the shape {column.shape} where {table.shape} is "
            "expected. Give every column one value for each sample."
        )
    return column[...].reshape(-1)
