"""Plots of a network's training and of its errors on validation data."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from popinfer.comparison.loading import Results, index_by_label
from popinfer.plots.drawing import add_annotation, format_label, set_log_scale
from popinfer.plots.functions import curves
from popinfer.plots.layout import AxesArgument, open_panels
from popinfer.plots.palette import BLACK, COLORS, REFERENCE_STYLE, Style, make_marker_style
from popinfer.plots.selection import select_groups
from popinfer.utils.arrays import Array

MAX_POINTS = 4000
OUTLIER_COUNT = 200
_EXACT_STYLE: Style = {"color": BLACK, "linewidth": 0.8}


def loss(results: Results, *, ax: AxesArgument = None) -> Figure:
    """The training and validation loss in each epoch."""
    return curves(results, "loss", ax=ax)


def _select_accuracy_groups(results: Results, quantities: tuple[str, ...]) -> list[xr.Dataset]:
    groups, _ = select_groups(index_by_label(results), "accuracy", quantities)
    return [group for by_result in groups for group in by_result.values()]


def _compute_errors(group: xr.Dataset) -> tuple[Array, Array, Array]:
    """The exact values, the predicted values, and the relative errors in percent."""
    exact, predicted = group["exact"].values, group["predicted"].values
    with np.errstate(divide="ignore", invalid="ignore"):
        error = 100 * (predicted / exact - 1)
    finite = np.isfinite(error)
    return exact[finite], predicted[finite], error[finite]


def accuracy(results: Results, *quantities: str, ax: AxesArgument = None) -> Figure:
    """Predictions against exact values, and their relative errors. Thinning keeps the largest errors."""
    groups = _select_accuracy_groups(results, quantities)
    with open_panels(2 * len(groups), ax) as panels:
        for group, value_axes, error_axes in zip(groups, panels.axes[::2], panels.axes[1::2], strict=True):
            exact, predicted, error = _compute_errors(group)
            thinned = np.arange(0, len(error), 1 + len(error) // MAX_POINTS)
            indices = np.union1d(thinned, np.argsort(-abs(error))[:OUTLIER_COUNT])
            label, limits = (
                format_label(group.attrs["name"], group["exact"].attrs),
                [exact.min(), exact.max()],
            )
            value_axes.plot(exact[indices], predicted[indices], **make_marker_style(COLORS[0], 2.5))
            value_axes.plot(limits, limits, **_EXACT_STYLE)
            value_axes.set(xlabel=f"exact {label}", ylabel=f"predicted {label}")
            error_axes.plot(exact[indices], error[indices], **make_marker_style(COLORS[0], 1.3))
            error_axes.axhline(0, **_EXACT_STYLE)
            error_axes.set(xlabel=f"exact {label}", ylabel="relative error [%]")
            if limits[1] > 100 * limits[0] > 0:
                set_log_scale(value_axes, "xy")
                set_log_scale(error_axes, "x")
        panels.legend_entries = {"network": make_marker_style(COLORS[0], 4), "exact": _EXACT_STYLE}
    return panels.figure


def errors(results: Results, *quantities: str, ax: AxesArgument = None) -> Figure:
    """Histograms of the relative error, with logarithmic counts so that a single outlier is visible."""
    groups = _select_accuracy_groups(results, quantities)
    with open_panels(len(groups), ax) as panels:
        for axes, group in zip(panels.axes, groups, strict=True):
            error = _compute_errors(group)[2]
            max_error, mean_error = np.abs(error).max(), np.abs(error).mean()
            counts, edges = np.histogram(error, 101, (-max_error, max_error))
            axes.stairs(counts, edges, fill=True, color=COLORS[0], alpha=0.8)
            axes.axvline(0, **REFERENCE_STYLE)
            label = format_label(group.attrs["name"], {**group["exact"].attrs, "units": "%"})
            axes.set(xlabel=f"relative error in {label}", ylabel="count", ylim=(0.5, 10 * counts.max()))
            set_log_scale(axes, "y")
            add_annotation(
                axes,
                [
                    f"mean |error| {mean_error:.2g}%",
                    f"bias {error.mean():+.2g}%",
                    f"largest {max_error:.2g}%",
                ],
            )
    return panels.figure
