"""Selection of the stored parameters and groups that a plot shows."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import xarray as xr

from popinfer.plots.palette import assign_colors
from popinfer.results.accessors import get_subgroups, get_truths
from popinfer.results.categories import list_categorical_parameters
from popinfer.utils.errors import UserError, make_unknown_name_error


def select_names(kind: str, requested: Iterable[str], available: Iterable[str]) -> list[str]:
    """The `requested` names, validated against `available`; all available names if none is requested."""
    requested = [requested] if isinstance(requested, str) else list(requested)
    available = list(dict.fromkeys(available))
    if not available:
        raise UserError(f"these results contain no {kind} to plot.")
    for name in requested:
        if name not in available:
            raise make_unknown_name_error(kind, name, available)
    return requested or available


def reject_categorical(trees: Mapping[str, xr.DataTree], names: Collection[str]) -> None:
    for name in list_categorical_parameters(trees):
        if name in names:
            raise UserError(
                f"{name} is a categorical parameter. Plot it with `popinfer.plots.probabilities`."
            )


def select_groups(
    trees: Mapping[str, xr.DataTree], parent: str, names: Iterable[str]
) -> tuple[list[dict[str, xr.Dataset]], dict[str, str]]:
    """For each name, the groups `PARENT/NAME` by the results' labels; and the colors of those results."""
    groups = {label: get_subgroups(tree, parent) for label, tree in trees.items()}
    names = select_names(f"group in {parent}/", names, (name for each in groups.values() for name in each))
    selected = [{label: each[name] for label, each in groups.items() if name in each} for name in names]
    colors = assign_colors(trees)
    return selected, {label: colors[label] for each in selected for label in each}


def collect_truths(trees: Mapping[str, xr.DataTree], names: Iterable[str]) -> dict[str, list[float]]:
    """Each parameter's distinct true values: results of different simulations may have several."""
    truths = [get_truths(tree) for tree in trees.values()]
    return {
        name: sorted({each[name] for each in truths if np.isfinite(each.get(name, np.nan))}) for name in names
    }
