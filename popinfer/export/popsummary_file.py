"""Export as a popsummary file."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from popinfer.export.columns import get_parameter_columns, get_provenance
from popinfer.results import accessors
from popinfer.results.storage import get_attribute
from popinfer.utils.errors import UserError

# The keys under which the LVK stores the rate against each column.
_RATE_KEYS = {
    "mass_1_source": "mass_1",
    "mass_2_source": "mass_2",
    "mass_ratio": "mass_ratio",
    "redshift": "redshift",
}


def write_popsummary(tree: xr.DataTree, path: Path) -> None:
    if not accessors.is_method(tree):
        raise UserError("popsummary stores populations, and this result is one event. Use --format bilby.")
    if importlib.util.find_spec("popsummary") is None:
        raise UserError("this format needs popsummary. Install it: pip install popsummary.")
    from popsummary import PopulationResult  # optional dependency

    columns = get_parameter_columns(tree) | accessors.get_sample_statistics(tree)
    metadata = {name: accessors.get_metadata(name, [tree]) for name in columns}
    file = PopulationResult(
        str(path),
        hyperparameters=list(columns),
        hyperparameter_descriptions=[each.description or name for name, each in metadata.items()],
        hyperparameter_units=[each.unit for each in metadata.values()],
        references=get_attribute(tree, "citations") or None,
        model_names=[model["plugin"] for model in get_attribute(tree, "config", {}).get("model", [])] or None,
        verbose=False,
    )
    file.set_hyperparameter_samples(np.column_stack(list(columns.values())))
    for name, value in get_provenance(tree).items():
        file.set_metadata(f"popinfer_{name}", value)
    if "log_evidence" in tree.attrs:
        file.set_metadata("log_evidence", tree.attrs["log_evidence"])
    for name, curves in accessors.get_subgroups(tree, "distributions").items():
        variables = {name: "probability_density"}
        if "rate" in curves:
            variables = {f"{name}_density" if _RATE_KEYS[name] == name else name: "probability_density"}
            variables[_RATE_KEYS[name]] = "rate"
        for key, variable in variables.items():
            values, rows = curves[variable].values, curves["posterior_index"].values
            file.set_rates_on_grids(key, name, curves[name].values, values, rows)
    if "event_posteriors" in tree.children:
        _add_events(file, tree["event_posteriors"].to_dataset())


def _add_events(file: Any, events: xr.Dataset) -> None:
    """Store samples as (event, draw, population, parameter), with each population's posterior row."""
    rows = events["posterior_index"].values
    # A row that was drawn twice in succession doubles a block's length, so take the lengths' GCD.
    block_size = int(np.gcd.reduce([len(rows), *(np.flatnonzero(np.diff(rows)) + 1)]))
    samples = events.to_dataarray().transpose("event", "sample", "variable").values
    file.set_metadata("events", [str(name) for name in events["event"].values])
    file.set_metadata("event_parameters", list(events.data_vars))
    file.set_reweighted_event_samples(
        samples.reshape(len(samples), -1, block_size, samples.shape[2]).swapaxes(1, 2), rows[::block_size]
    )
