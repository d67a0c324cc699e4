"""netCDF files written by xarray, ArviZ and GWInferno.

xarray and netCDF4 are slow to import, and every reader is loaded to identify a file, so both are deferred.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popinfer import Columns, Reader, Samples, UserError
from popinfer.catalog import (
    INJECTION_TOTALS,
    check_size,
    events_to_samples,
    is_event_column,
    table_to_samples,
)
from popinfer.tables import check_declared_size
from popinfer_formats.parsing import hdf5
from popinfer_formats.parsing.content import has_signature

_CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")


class NetCdf(Reader):
    """One variable per column: at the root, in the group `posterior`, or in one group per event.

    A dimension or variable called `event` divides a table into events. GWInferno's layout instead has one
    variable per event, with the dimensions (param, sample).
    """

    generic = True

    def recognises(self, path: Path) -> bool:
        return hdf5.list_root(path).is_netcdf or has_signature(path, _CLASSIC_SIGNATURES)

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        _check_variable_sizes(path)
        with _open_tree(path) as tree:
            if "posterior" in tree.children:
                return [_read_table(path, tree["posterior"])]
            if "param" in tree.coords:
                return [_read_gwinferno_layout(tree)]
            if tree.data_vars:
                return [_read_table(path, tree)]
            return events_to_samples({name: node.to_dataset() for name, node in tree.children.items()})


def _check_variable_sizes(path: Path) -> None:
    """Call this before xarray opens the file, which loads every coordinate."""
    import netCDF4

    with netCDF4.Dataset(path) as root:
        variables = list(_iterate_variables(root))
        check_size(max((int(variable.size) for variable in variables), default=0))
        declared_bytes = sum(int(variable.size) * np.dtype(variable.dtype).itemsize for variable in variables)
    check_declared_size(path, declared_bytes)
    # netCDF4 would read the missing part as zeros.
    if has_signature(path, _CLASSIC_SIGNATURES) and declared_bytes > path.stat().st_size:
        raise UserError("it is truncated. Write or fetch it again.")


def _iterate_variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for child in group.groups.values():
        yield from _iterate_variables(child)


def _open_tree(path: Path, **options: Any) -> Any:
    import xarray as xr

    return xr.open_datatree(path, engine="netcdf4", decode_times=False, decode_timedelta=False, **options)


def _read_table(path: Path, node: Any) -> Samples:
    """Load the variables that may name events now, and the numeric columns on demand."""
    dataset, group = node.to_dataset(), node.path
    real = {name: variable for name, variable in dataset.data_vars.items() if variable.dtype.kind in "fiub"}
    dims = set(max((variable.dims for variable in real.values()), key=len, default=()))
    labels = [n for n in dataset.data_vars if is_event_column(n) or n not in real]
    columns = [name for name, variable in real.items() if set(variable.dims) == dims and name not in labels]
    preview = table_to_samples(dataset[[*labels, *columns[:1]]])

    def load(names: Sequence[str]) -> Columns:
        with _open_tree(path, drop_variables=set(columns[1:]) - set(names)) as tree:
            # The first variables set the order of the rows, so they must be the same as in `preview`.
            variables = dict.fromkeys([*labels, columns[0], *(name for name in names if name in columns)])
            return table_to_samples(tree[group].to_dataset()[list(variables)]).load(names)

    return replace(
        preview,
        columns=list(dict.fromkeys([*columns, *preview.columns])) if dims else [],
        load=load,
        attributes={key: dataset.attrs[key] for key in INJECTION_TOTALS if key in dataset.attrs},
        units={name: str(real[name].attrs["units"]) for name in columns if "units" in real[name].attrs},
    )


def _read_gwinferno_layout(tree: Any) -> Samples:
    parameters = map(hdf5.decode_text, tree["param"].values)
    events = {name: variable.transpose("param", ...).values for name, variable in tree.data_vars.items()}
    columns = dict(zip(parameters, np.concatenate(list(events.values()), axis=1), strict=True))
    # In this layout the prior column is a density over mass_ratio, and mass_2 is redundant.
    if "mass_1" in columns and "mass_ratio" in columns:
        columns.pop("mass_2", None)
    return Samples.from_columns(columns, names=list(events), counts=[v.shape[1] for v in events.values()])
