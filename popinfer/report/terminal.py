"""The summary in a terminal. All strings are wrapped in `Text`, so that rich parses none as markup."""

from collections.abc import Mapping

import xarray as xr
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from popinfer.report.summary import SEVERITIES, build_summary
from popinfer.report.tables import Table
from popinfer.utils.formatting import make_printable

MAX_EVENT_ROWS = 20
MAX_WORD_LENGTH = 16
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def print_summary(
    console: Console,
    results: Mapping[str, xr.DataTree],
    comparison: xr.DataTree | None = None,
    calibration: xr.DataTree | None = None,
) -> None:
    """Print medians and 90% intervals, notes and problems, and the verdict."""
    summary = build_summary(results, comparison, calibration, MAX_EVENT_ROWS)
    calibrations = [(label, f"{standing}. {reasons}") for label, standing, reasons in summary.calibrations]
    for table in summary.tables:
        _print_table(console, table)
    _print_list(console, "Notes", summary.notes, "bold")
    _print_list(console, "Problems", summary.problems, "bold red")
    _print_list(console, "Calibration verdict", calibrations, "bold")
    _print_list(console, "Verdict", [("", message) for message in summary.verdict], "bold")


def _print_table(console: Console, table: Table) -> None:
    if (
        table.text_column_count == 2
        and _compute_width(table) > console.width
        and not all(row[0] for row in table.rows)
    ):
        table = _stack_first_column(table)
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.header):
        justify: JustifyMethod = "left" if index < table.text_column_count else "right"
        # A narrow terminal breaks cells at spaces, and within a word only beyond MAX_WORD_LENGTH.
        words = " ".join([heading, *(row[index] for row in table.rows)]).split()
        min_width = min(max(map(len, words), default=0), MAX_WORD_LENGTH)
        grid.add_column(Text(make_printable(heading)), justify=justify, overflow="fold", min_width=min_width)
    rows = [
        [Text(make_printable(cell), _STYLES.get(SEVERITIES.get(cell, ""), "")) for cell in row]
        for row in table.rows
    ]
    if (
        any(table.descriptions)
        and _compute_width(table) + 2 + max(map(len, table.descriptions)) <= console.width
    ):
        grid.add_column()
        for row, description in zip(rows, table.descriptions, strict=True):
            row.append(Text(description, "dim"))
    for row in rows:
        grid.add_row(*row)
    console.print()
    if table.title:
        console.print(Text(make_printable(table.title), "bold"))
    console.print(grid, crop=False)
    if table.caption:
        console.print(Text(make_printable(table.caption), "dim"), soft_wrap=True)


def _compute_width(table: Table) -> int:
    return sum(2 + max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)) - 2


def _stack_first_column(table: Table) -> Table:
    """A narrower table, in which each entry of the first column is a row of its own."""
    rows = []
    for name, second, *numbers in table.rows:
        if name:
            rows.append([name, *[""] * len(numbers)])
        rows.append([f"  {second}", *numbers])
    return Table(table.title, ["", *table.header[2:]], rows, table.caption)


def _print_list(console: Console, title: str, items: list[tuple[str, str]], style: str) -> None:
    if items:
        console.print(Text(f"\n{title}", style))
    for label, message in items:
        prefix = Text(f"{make_printable(label)}: " if label else "", "bold")
        # Wrapping is left to the terminal, so that a piped message stays on one line.
        console.print(Text.assemble("• ", prefix, make_printable(message)), soft_wrap=True)
