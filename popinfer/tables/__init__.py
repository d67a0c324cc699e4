"""The table reader shared by events, injections, NICER samples, hosts, EOS tables and noise curves."""

from popinfer.tables.binary import is_numpy_file
from popinfer.tables.columns import (
    TableOptions,
    find_column_labels,
    normalize_name,
    read_columns,
    resolve_columns,
)
from popinfer.tables.limits import check_declared_size, check_gzip_ratio
from popinfer.tables.reading import get_numbers, read_table
from popinfer.tables.units import get_unit_factor, split_unit

__all__ = [
    "TableOptions",
    "check_declared_size",
    "check_gzip_ratio",
    "find_column_labels",
    "get_numbers",
    "get_unit_factor",
    "is_numpy_file",
    "normalize_name",
    "read_columns",
    "read_table",
    "resolve_columns",
    "split_unit",
]
