"""HDF5 files that follow no particular program's layout."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popinfer import Columns, Reader, Samples, UserError
from popinfer.catalog import INJECTION_TOTALS, check_size, is_event_column
from popinfer.tables import check_declared_size
from popinfer_formats.lvk_injections import SECONDS_PER_YEAR
from popinfer_formats.parsing import hdf5

_SINGLE_TABLE_LOCATIONS = ("/posterior", "/posterior_samples", "/samples")
_TOTALS = (*INJECTION_TOTALS, "analysis_time_s")


class PlainHdf5(Reader):
    """HDF5 with one dataset per column.

    The columns are at the root for a single event, or in one group per event. For thousands of events,
    concatenate each column at the root and add `offsets` (one more value than there are events) and,
    optionally, `names`; or give each column the shape (event, sample) and add `names`.
    """

    generic = True

    def recognises(self, path: Path) -> bool:
        return hdf5.is_hdf5(path) and not hdf5.list_root(path).is_netcdf

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        with hdf5.open_file(path) as file:
            root = file["/"]
            totals, root_table = _read_totals(path, root), hdf5.inspect_table(root, _TOTALS)
            tables = [table for name in root if (table := hdf5.inspect_table(root[name])).columns]
            if root_table.size > 1 or not root_table.is_regular:
                if any(not totals or table.size == root_table.size for table in tables):
                    raise UserError("it has columns both at its root and in groups. Keep one or the other.")
                return [_read_single_table(path, root, totals)]
            if len(tables) == 1:
                node = file[tables[0].location]
                if (totals := totals | _read_totals(path, node)) or node.name in _SINGLE_TABLE_LOCATIONS:
                    return [_read_single_table(path, node, totals)]
        return _make_event_samples(path, tables)


def _make_event_samples(path: Path, tables: Sequence[hdf5.Table]) -> list[Samples]:
    """One event per table. Consecutive tables with the same columns and units share one `Samples`."""
    check_declared_size(path, 8 * sum(table.size for table in tables))
    parts = []
    for (_, units), group in itertools.groupby(tables, key=lambda table: (table.columns, table.units)):
        batch = list(group)
        names, counts = [table.location[1:] for table in batch], [table.size for table in batch]
        parts.append(hdf5.make_samples(path, batch, names=names, counts=counts, units=units))
    return parts


def _read_single_table(path: Path, node: Any, totals: dict[str, float]) -> Samples:
    """A table that an event column, `offsets` or `names` may divide into events."""
    is_group = hdf5.is_group(node)
    keys = list(node if is_group else hdf5.get_field_names(node))
    event_keys = list(filter(is_event_column, keys))
    table = hdf5.inspect_table(node, (*totals, "offsets", "names", *event_keys))
    handled = [*table.columns, *totals, *(event_keys if totals else ())]
    handled += ["offsets", "names"] if "offsets" in keys else []
    text_columns = [
        key
        for key in keys
        if key not in handled and (not is_group or getattr(node[key], "shape", None) == table.shape)
    ]
    samples = hdf5.make_samples(path, [table], attributes=totals, units=table.units)
    samples = _add_text_columns(samples, path, table.location, text_columns)
    if event_keys and event_keys[0] in text_columns:
        return samples
    if "offsets" in keys:
        check_size(0, node["offsets"].size - 1)
        counts = np.diff(node["offsets"][()].astype(np.int64))
    elif not is_group or table.size == max(table.shape):
        return samples
    elif "names" in keys:
        check_size(0, table.shape[0])
        counts = np.full(table.shape[0], np.prod(table.shape[1:]))
    else:
        raise UserError(
            f"{table.columns[0]} has the shape {table.shape}. If that is (event, sample), add a dataset "
            "called names, with one name for each event; if it is a single event, flatten it."
        )
    names = list(map(hdf5.decode_text, hdf5.read_dataset(path, node["names"]))) if "names" in keys else None
    return replace(samples, names=names or [f"event_{i}" for i in range(len(counts))], counts=counts)


def _add_text_columns(samples: Samples, path: Path, location: str, text_columns: Sequence[str]) -> Samples:
    def load(names: Sequence[str]) -> Columns:
        numeric = [name for name in names if name not in text_columns]
        columns = dict(samples.load(numeric)) if numeric else {}
        with hdf5.open_file(path) as file:
            node = file[location]
            for name in set(names).intersection(text_columns):
                check_declared_size(path, (node[name] if hdf5.is_group(node) else node).nbytes)
                columns[name] = node[name][()].reshape(-1)
        return columns

    return replace(samples, load=load, text_columns=text_columns) if text_columns else samples


def _read_totals(path: Path, node: Any) -> dict[str, float]:
    """An injection set's `total_generated` and `analysis_time`, from attributes or scalar datasets."""
    stored = {
        key: hdf5.read_dataset(path, node[key]) for key in _TOTALS if hdf5.is_group(node) and key in node
    }
    stored |= {key: node.attrs[key] for key in _TOTALS if key in node.attrs}
    totals = {key: np.asarray(value).item() for key, value in stored.items()}
    if "analysis_time_s" in totals:
        totals["analysis_time"] = totals["analysis_time_s"] / SECONDS_PER_YEAR
    return totals
