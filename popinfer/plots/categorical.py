"""The bar chart of a categorical parameter."""

import numpy as np
from matplotlib.figure import Figure

from popinfer.comparison.loading import Results, index_by_label
from popinfer.plots.drawing import format_parameter_label, make_legend_entries
from popinfer.plots.layout import AxesArgument, escape_mathtext, open_panels
from popinfer.plots.palette import assign_colors
from popinfer.plots.selection import select_names
from popinfer.results.categories import format_log_evidence, list_categorical_parameters, select_categories
from popinfer.utils.formatting import make_printable

BAR_HEIGHT = 0.16  # inches


def probabilities(results: Results, *parameters: str, ax: AxesArgument = None) -> Figure:
    """The posterior probability and ln Z of the most probable values of each categorical parameter."""
    trees = index_by_label(results)
    names = select_names("categorical parameter", parameters, list_categorical_parameters(trees))
    tables = [select_categories(trees, name)[0] for name in names]
    colors = assign_colors(trees)
    bar_count = max(sum(map(len, by_result.values())) for by_result in tables)
    with open_panels(len(names), ax, height=max(1.5, BAR_HEIGHT * bar_count), left_margin=2.0) as panels:
        for axes, name, by_result in zip(panels.axes, names, tables, strict=True):
            thickness = 0.8 / len(by_result)
            for index, (label, table) in enumerate(by_result.items()):
                positions = np.arange(len(table)) + (index + 0.5) * thickness - 0.4
                widths = table["probability"].fillna(0)
                axes.barh(positions, widths, thickness, color=colors[label])
                for x, y, text in zip(
                    widths, positions, map(format_log_evidence, table["log_evidence"]), strict=True
                ):
                    axes.text(x + 0.02 * widths.max(), y, text and f"ln Z = {text}", size=7, va="center")
                panels.legend_entries |= make_legend_entries({label: colors[label]})
            labels = [
                make_printable(key, 18) + " (true)" * is_true for key, is_true in table["is_true"].items()
            ]
            axes.set_yticks(range(len(table)), map(escape_mathtext, labels))
            axes.set(
                xmargin=0.4,
                xlabel="posterior probability",
                ylim=(len(table) - 0.4, -0.6),
                ylabel=format_parameter_label(name, trees),
            )
    return panels.figure
