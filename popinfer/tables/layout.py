"""Detect the separator, the decimal mark and the header of a text table from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from popinfer.tables.units import split_bracketed_unit
from popinfer.utils.errors import UserError

type Identify = Callable[[str], str | None]
"""Maps a column's label to its standard name, or to None if it is unknown."""
type Lines = Sequence[tuple[int, str]]

EMPTY_ROW_CHARACTERS = ' \t,;|"\x0c\x1a'
SEPARATORS = ("\t", ";", ",", "|", None)  # None is any run of white space
HASH_CELL = re.compile(r"\s*#(\d+|N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)([\s,;|]|$)")
"""A first cell that begins like a comment: an event named #3, or a spreadsheet's error value."""
_NO_ROWS_MESSAGE = "no rows of numbers were found. Save it as a UTF-8 table with one row on each line."
_NUMBER = re.compile(r"(?ia)[+-]?((\d+(\.\d*)?|\d*[.,]\d+)([ed][+-]?\d+)?|nan|inf|infinity)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NAME_WITH_UNIT = re.compile(r"(?:[^\s\[(]|\s*\[[^\]]*\]|\s*\((?:[^()]|\([^()]*\))*\))+")


@dataclass(frozen=True)
class Layout:
    separator: str | None
    decimal_comma: bool
    first_line: int
    """The number of the first line that may hold data."""
    labels: list[str]
    """The header's text for each cell of a row; empty where it has none."""
    starts_with_number: bool
    """Whether the first column is numeric."""


class _Header(NamedTuple):
    line: int
    labels: list[str]
    lacks_index: bool
    """Whether the rows have one cell more than it has names."""


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not HASH_CELL.match(line)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def count_numbers(cells: Sequence[str]) -> int:
    return sum(map(is_number, cells))


def split_cells(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    text = line if separator else " ".join(line.split())
    return next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))


def _split_stripped(line: str, separator: str | None) -> list[str]:
    """The cells without padding, an inline comment or trailing blank cells."""
    cells = [cell.strip() for cell in split_cells(line.partition(" # ")[0], separator)]
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def detect_layout(lines: Lines, identify: Identify) -> Layout:
    """`lines` are the first non-empty lines, each with its line number."""
    # Sample the last lines, which lie below any title.
    sample = [line for _, line in lines if not is_comment(line)][-12:]
    candidates = {}
    for separator in SEPARATORS:
        rows = [_split_stripped(line, separator) for line in sample if (separator or "") in line]
        if rows := [row for row in rows if count_numbers(row)]:
            candidates[separator] = rows
    if not candidates:
        raise UserError(_NO_ROWS_MESSAGE)

    def score_separator(separator: str | None) -> tuple[int, int, int]:
        rows = candidates[separator]
        widths = {len(split_cells(line, separator)) for line in sample if (separator or "") in line}
        return sum(map(count_numbers, rows)), -sum(bool(cell) for row in rows for cell in row), -len(widths)

    ranked = sorted(candidates, key=score_separator, reverse=True)
    headers = {s: header for s in ranked if (header := _find_header(lines, s, candidates[s], identify))}
    if headers:
        # A cell such as "NGC 4993" looks like an index and a number when it is split at spaces.
        separator = min(headers, key=lambda separator: headers[separator].lacks_index)
        header = headers[separator]
        return _make_layout(separator, candidates[separator], header.line + 1, header.labels)
    separator, rows = ranked[0], candidates[ranked[0]]
    typical = _get_typical_row(rows)
    for number, line in lines:
        cells = [] if is_comment(line) else _split_stripped(line, separator)
        # A malformed first row must be reported, not skipped as a title.
        starts_with_float = bool(cells) and is_number(cells[0]) and not cells[0].isdigit()
        if starts_with_float or (cells and count_numbers(cells) >= min(len(cells), count_numbers(typical))):
            # For an array without column names, pandas writes the header 0, 1, 2, ...
            numbering = [str(index) for index in range(len(typical))]
            is_header = len(typical) > 1 and cells in (numbering, ["", *numbering[:-1]])
            if line == "0" and not any(text.strip().isdigit() for other, text in lines if other > number):
                raise UserError(
                    f"line {number}, 0, may be a value or pandas' label for an unnamed column. If it is the "
                    "label, replace it with the column's name; if it is a value, write 0.0."
                )
            return _make_layout(separator, rows, number + is_header, [""] * len(typical))
    raise UserError(_NO_ROWS_MESSAGE)


def _get_typical_row(rows: Sequence[list[str]]) -> list[str]:
    widths = Counter(map(len, rows))
    return max(rows, key=lambda row: (widths[len(row)], count_numbers(row)))


def _find_header(
    lines: Lines, separator: str | None, rows: Sequence[list[str]], identify: Identify
) -> _Header | None:
    """Among the lines above the data: the one with most known names, else the last that fits the rows."""
    typical = _get_typical_row(rows)
    # pandas and R leave the index without a name.
    first_cells = [row[0] for row in rows if len(row) == len(typical)]
    is_row_number = all(map(str.isdigit, first_cells)) and len(set(first_cells)) == len(first_cells)
    may_have_index = is_row_number or not count_numbers(first_cells)
    headers = []
    for number, line in lines:
        commented, cells = is_comment(line), _split_stripped(line, separator)
        if not commented and len(cells) == len(typical) and count_numbers(cells) >= count_numbers(typical):
            break
        for labels in _split_header(line.lstrip("#% "), separator):
            known_count = sum(bool(identify(split_bracketed_unit(label)[0])) for label in labels if label)
            is_plain = not commented and labels == cells
            # Rows end in blank cells where the last columns are optional.
            fits = len(labels) == len(typical) or (len(labels) > len(typical) and is_plain and separator)
            lacks_index = len(labels) == len(typical) - 1 and may_have_index and (is_plain or known_count)
            if any(labels) and not count_numbers(labels) and (fits or lacks_index):
                rank = known_count, len(labels) == len(typical), not commented, number
                headers.append((rank, _Header(number, labels if fits else ["", *labels], not fits)))
    return max(headers, key=lambda header: header[0])[1] if headers else None


def _split_header(line: str, separator: str | None) -> Iterator[list[str]]:
    """Each plausible split. numpy writes a header as it is given, whatever separates the numbers."""
    for delimiter in (separator, *SEPARATORS):
        if delimiter and delimiter in line:
            yield _split_stripped(line, delimiter)
    if separator is None or separator not in line:
        yield _split_stripped(line, None) if '"' in line else _NAME_WITH_UNIT.findall(line)
        yield re.split(r"\s{2,}", line.strip())


def _make_layout(
    separator: str | None, rows: Sequence[list[str]], first_line: int, labels: list[str]
) -> Layout:
    numbers = [cell for row in rows for cell in row if is_number(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    if with_comma and all(map(_THOUSANDS.fullmatch, with_comma)):
        raise UserError(
            f"the comma in {with_comma[0]} may mark decimals or thousands. Write numbers as in 1234.5."
        )
    # With decimal commas, 1.500 may mean 1500; such a cell is later reported with its line.
    with_point = [
        cell for cell in numbers if "." in cell and not _THOUSANDS.fullmatch(cell.replace(".", ","))
    ]
    decimal_comma = len(with_comma) > len(with_point)
    return Layout(separator, decimal_comma, first_line, labels, any(is_number(row[0]) for row in rows))
