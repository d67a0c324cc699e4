"""Plots of single events and of their combination."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from popinfer.comparison.loading import Results, index_by_label
from popinfer.plots.drawing import (
    add_annotation,
    describe_unconstrained,
    draw_credible_band,
    format_label,
    format_parameter_label,
    get_grid,
    make_legend_entries,
    set_log_scale,
    split_quantiles,
)
from popinfer.plots.layout import AxesArgument, open_panels
from popinfer.plots.palette import (
    BLACK,
    COLORS,
    GRAY,
    REFERENCE_STYLE,
    TRUTH_STYLE,
    Style,
    assign_colors,
    make_marker_style,
)
from popinfer.plots.selection import collect_truths, reject_categorical, select_names
from popinfer.plots.smoothing import estimate_marginal
from popinfer.results.accessors import (
    compute_interval,
    get_categorical_parameters,
    get_finite_draws,
    get_main_parameters,
    get_truths,
    get_unconstrained,
)

MAX_EVENTS = 100
_EVENT_STYLE: Style = {"color": GRAY, "linewidth": 0.7}


def _collect_group(trees: Mapping[str, xr.DataTree], name: str) -> dict[str, xr.Dataset]:
    return {
        label: tree.children[name].to_dataset().drop_vars(get_categorical_parameters(tree), errors="ignore")
        for label, tree in trees.items()
        if name in tree.children
    }


def per_event(results: Results, *parameters: str, ax: AxesArgument = None) -> Figure:
    """Each event's posterior and the combined ones, for the named parameters or all that are stored."""
    trees = index_by_label(results)
    reject_categorical(trees, parameters)
    groups = _collect_group(trees, "per_event")
    event_draws = {str(name): draws for group in groups.values() for name, draws in group.items()}
    names = select_names("per-event parameter", parameters, event_draws)
    draws = {label: get_finite_draws(tree) for label, tree in trees.items()}
    colors = {label: color for label, color in assign_colors(trees).items() if draws[label].keys() & names}
    truths = collect_truths(trees, names)
    with open_panels(len(names), ax) as panels:
        for axes, name in zip(panels.axes, names, strict=True):
            padded = event_draws[name].transpose("event", ...).values
            rows = [row[np.isfinite(row)] for row in padded[:: 1 + (len(padded) - 1) // MAX_EVENTS]]
            marginals = [np.transpose(estimate_marginal(row, 50)) for row in rows if len(row) > 1]
            axes.add_collection(LineCollection(marginals, zorder=1, **_EVENT_STYLE))
            for label, color in colors.items():
                if len(values := draws[label].get(name, np.empty(0))):
                    grid, density = estimate_marginal(values)
                    axes.fill_between(grid, density, color=color, alpha=0.12, linewidth=0)
                    axes.plot(grid, density, color=color, linewidth=2)
            for truth in truths[name]:
                axes.axvline(truth, **TRUTH_STYLE)
            axes.set(xmargin=0.01, xlabel=format_parameter_label(name, trees), ylabel="probability density")
            axes.set_ylim(bottom=0)
            add_annotation(axes, [describe_unconstrained(trees, name)])
        panels.legend_entries = make_legend_entries(colors, any(truths.values()))
        panels.legend_entries["single events"] = _EVENT_STYLE
    return panels.figure


def growth(results: Results, *parameters: str, ax: AxesArgument = None) -> Figure:
    """The 90% interval, and its width, against the number of events."""
    trees = index_by_label(results)
    reject_categorical(trees, parameters)
    groups = _collect_group(trees, "growth")
    available = (str(name) for group in groups.values() for name in group)
    names = select_names("parameter in growth", parameters, available)
    colors = {label: color for label, color in assign_colors(trees).items() if label in groups}
    truths = collect_truths(trees, names)
    event_counts = sorted({int(count) for group in groups.values() for count in group["events"].values})
    with open_panels(2 * len(names), ax) as panels:
        for name, band_axes, width_axes in zip(names, panels.axes[::2], panels.axes[1::2], strict=True):
            quantiles = {label: group[name] for label, group in groups.items() if name in group}
            for index, (label, variable) in enumerate(quantiles.items()):
                draw_credible_band(band_axes, variable, colors[label], overlaid=len(groups) > 1)
                counts, levels = get_grid(variable).values, split_quantiles(variable)
                widths = levels[0.95] - levels[0.05]
                if index == 0:
                    width_axes.plot(counts, widths[0] * np.sqrt(counts[0] / counts), **REFERENCE_STYLE)
                width_axes.plot(counts, widths, "o-", color=colors[label], markersize=3)
            for truth in truths[name]:
                band_axes.axhline(truth, **TRUTH_STYLE)
            add_annotation(band_axes, [describe_unconstrained(trees, name)])
            for axes, prefix, log_axes in ((band_axes, "", "x"), (width_axes, "90% width of ", "xy")):
                axes.set(xlabel=format_label("events"), ylabel=prefix + format_parameter_label(name, trees))
                set_log_scale(axes, log_axes)
                if event_counts[-1] < 10 * event_counts[0]:  # automatic ticks would not be integers
                    axes.set_xticks(event_counts)
        panels.legend_entries = make_legend_entries(colors, any(truths.values())) | {"1/√N": REFERENCE_STYLE}
    return panels.figure


def intervals(results: Results, *parameters: str, ax: AxesArgument = None) -> Figure:
    """Each result's median and 90% interval, in order: for more results than a corner plot can show."""
    trees = index_by_label(results)
    reject_categorical(trees, parameters)
    draws, truths = ([read(tree) for tree in trees.values()] for read in (get_finite_draws, get_truths))
    main_names = get_main_parameters(next(iter(trees.values())))
    defaults = [name for name in main_names if name not in ("lambda_1", "lambda_2")][:6]
    names = select_names("parameter", parameters or defaults, (name for each in draws for name in each))
    size = float(np.clip(200 / len(trees), 1.5, 4.5))
    styles = {
        "median": make_marker_style(COLORS[0], size),
        "90% interval": {"color": COLORS[0], "linewidth": size / 3},
    } | ({"true value": make_marker_style(BLACK, 0.7 * size)} if any(truths) else {})
    positions = np.arange(1, len(trees) + 1)
    with open_panels(len(names), ax, height=1.8) as panels:
        for axes, name in zip(panels.axes, names, strict=True):
            low, median, high = np.transpose([compute_interval(each.get(name, ())) for each in draws])
            constrained = np.array([name not in get_unconstrained(tree) for tree in trees.values()])
            axes.vlines(
                positions,
                low,
                high,
                [COLORS[0] if flag else GRAY for flag in constrained],
                linewidth=size / 3,
            )
            axes.plot(positions[constrained], median[constrained], **styles["median"])
            if not constrained.all():
                styles["unconstrained"] = {"color": GRAY, "linewidth": size / 3}
            if any(truths):
                axes.plot(
                    positions, np.array([each.get(name, np.nan) for each in truths]), **styles["true value"]
                )
            axes.set(
                xlabel="result", xlim=(0.5, len(trees) + 0.5), ylabel=format_parameter_label(name, trees)
            )
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=(1, 2, 5, 10), min_n_ticks=1))
        panels.legend_entries = styles
    return panels.figure
