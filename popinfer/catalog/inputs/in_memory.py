"""Samples that are already in Python: dicts of arrays, DataFrames, Datasets and results."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from popinfer.catalog.inputs.event_column import group_by_event
from popinfer.catalog.names import EVENT_COLUMNS, canonicalize_name, is_event_column
from popinfer.catalog.reader import Samples
from popinfer.catalog.unused_columns import is_sampler_output
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError


def is_table(value: Any) -> bool:
    """Whether it has named columns. A Series has keys too, but is one column."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.names)
    return isinstance(value, Mapping) or hasattr(value, "columns")


def extract_columns(table: Any) -> dict[str, Array]:
    """The columns of a dict of arrays, a structured array, a DataFrame or a Dataset."""
    if hasattr(table, "data_vars"):
        dims = max((variable.dims for variable in table.data_vars.values()), key=len, default=())
        dims = sorted(dims, key=lambda dim: not is_event_column(dim))
        shape = {dim: table.sizes[dim] for dim in dims}
        full_rank = [name for name, variable in table.data_vars.items() if set(variable.dims) == set(dims)]
        variables = dict.fromkeys([*_find_label_variables(table, dims), *full_rank])
        return {str(n): table[n].variable.set_dims(shape).values.reshape(-1) for n in variables}
    if not is_table(table):
        raise UserError(f"samples must be a DataFrame, a Dataset or a dict of arrays, not {table!r:.80}.")
    names = table.dtype.names if isinstance(table, np.ndarray) else list(getattr(table, "columns", table))
    return _get_index_columns(table) | {str(name): _to_array(table[name]) for name in names or ()}


def _find_label_variables(dataset: Any, dims: Sequence[Any]) -> list[Any]:
    """The variables and dimensions of a Dataset that may identify its events."""
    variables = [
        name
        for name, variable in dataset.variables.items()
        if set(variable.dims) <= set(dims)
        and (is_event_column(name) or (variable.dims and variable.dtype.kind in "OSUT"))
    ]
    labelled = {dim for name in variables for dim in dataset[name].dims}
    others = [
        dim for dim in dims if dim not in labelled and not is_sampler_output(canonicalize_name(str(dim)))
    ]
    # The last dimension counts samples, unless another is named for that.
    sample_dims = dims[-1:] if len(others) + len(labelled) == len(dims) else []
    return [*variables, *(dim for dim in others if dim not in sample_dims or is_event_column(dim))]


def _get_index_columns(table: Any) -> dict[str, Array]:
    """The levels of a DataFrame's index that are named or hold text; of several, the outer one too."""
    levels = getattr(getattr(table, "index", None), "nlevels", 0)
    columns = {}
    for level in range(levels):
        values = table.index.get_level_values(level)
        if values.name is not None or values.dtype.kind == "O" or level < levels - 1:
            columns[f"Unnamed: {level}" if values.name is None else str(values.name)] = np.asarray(values)
    return columns


def _to_array(values: Any) -> Array:
    if np.ma.is_masked(values):
        return np.where(np.ma.getmask(values), np.nan, values)
    array = np.asarray(values)
    is_boxed_number = array.dtype == object and array.size and isinstance(array.flat[0], float | int)
    return array.astype(float) if is_boxed_number else array


def _get_units(table: Any, names: Iterable[str]) -> dict[str, str]:
    """The units of astropy's columns and quantities, and of xarray's variables."""
    if isinstance(table, np.ndarray) or hasattr(table, "iat"):
        return {}
    columns = {name: table[name] for name in names if name in table.keys()}  # noqa: SIM118
    units = {n: getattr(c, "unit", None) or getattr(c, "attrs", {}).get("units") for n, c in columns.items()}
    return {name: str(unit) for name, unit in units.items() if unit}


def _split_by_kind(columns: Columns) -> tuple[list[str], list[str]]:
    """The names of the numeric columns, and of the others. Scalars are neither."""
    numeric = [name for name, values in columns.items() if values.ndim and values.dtype.kind in "fiub"]
    return numeric, [name for name, values in columns.items() if values.ndim and name not in numeric]


def table_to_samples(table: Any, group: bool = True) -> Samples:
    """One event; or, with `group`, several where a column or dimension called `event` names them."""
    columns = extract_columns(table)
    numeric, text = _split_by_kind(columns)
    scalars = {name: values.item() for name, values in columns.items() if not values.ndim}
    samples = Samples.from_columns(columns, attributes=scalars, units=_get_units(table, numeric))
    labels = {canonicalize_name(name): name for name in (*numeric, *text) if group}
    event = next((labels[name] for name in EVENT_COLUMNS if name in labels), None)
    return replace(
        group_by_event(samples, event) if event else samples,
        columns=[name for name in numeric if name != event],
        text_columns=[name for name in text if name != event],
    )


def _result_to_samples(result: Any) -> Samples:
    """An event's result, as a DataTree."""
    posterior = result["posterior"]

    def load(names: Sequence[str]) -> Columns:
        return {name: posterior[name].values.reshape(-1) for name in names}

    prior = json.loads(result.attrs.get("sampling_prior", "{}"))
    return Samples(list(posterior.data_vars), load, frame="detector", prior=prior, attributes=result.attrs)


def events_to_samples(events: Mapping[str, Any]) -> list[Samples]:
    """Consecutive events with the same columns and units are concatenated into one `Samples`."""
    parts: list[Samples] = []
    batch: dict[str, dict[str, Array]] = {}
    batch_layout: Any = None
    for name, table in events.items():
        is_result = hasattr(table, "children")
        columns = {} if is_result else {key: v for key, v in extract_columns(table).items() if v.ndim}
        numeric, text = _split_by_kind(columns)
        layout = set(numeric), set(text), _get_units(table, numeric)
        if batch and layout != batch_layout:
            parts.append(_concatenate_events(batch, batch_layout[2]))
            batch = {}
        if is_result:
            parts.append(replace(_result_to_samples(table), names=[str(name)]))
        elif not numeric or len({values.shape for values in columns.values()}) != 1:
            raise UserError(f"event {name!r} needs numeric columns, all of one length.")
        else:
            batch[str(name)], batch_layout = columns, layout
    return [*parts, _concatenate_events(batch, batch_layout[2])] if batch else parts


def compute_fingerprint(parts: Sequence[Samples]) -> str | None:
    """A digest that replaces the data in a stored config, so that changed samples never resume an old run."""
    digest = hashlib.sha256()
    for part in parts:
        metadata = list(part.names), np.asarray(part.counts).tolist(), part.prior, dict(part.attributes)
        digest.update(repr(metadata).encode())
        for name in (*part.columns, *part.text_columns):
            values = part.load([name])[name]
            digest.update(f"{name}{part.units.get(name, '')}".encode())
            digest.update(np.ascontiguousarray(values if name in part.columns else values.astype(str)).data)
    return f"sha256:{digest.hexdigest()}" if parts else None


def _concatenate_events(events: Mapping[str, Columns], units: Mapping[str, str]) -> Samples:
    columns, text = _split_by_kind(next(iter(events.values())))

    def load(names: Sequence[str]) -> Columns:
        return {name: np.concatenate([event[name].ravel() for event in events.values()]) for name in names}

    counts = [event[columns[0]].size for event in events.values()]
    return Samples(columns, load, list(events), counts, text_columns=text, units=units)
