"""Parse a text table with pandas."""

import csv
import functools
import gzip
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from popinfer.tables.layout import (
    EMPTY_ROW_CHARACTERS,
    HASH_CELL,
    Identify,
    Layout,
    count_numbers,
    detect_layout,
    is_comment,
    is_number,
    split_cells,
)
from popinfer.tables.limits import MAX_BYTES, check_gzip_ratio
from popinfer.utils.errors import UserError

MAX_ROWS = 200_000_000
MAX_LINE_LENGTH = 100_000
MAX_TITLE_LINES = 1000
_PREVIEW_ROWS = 60
_BLOCK_SIZE = 1 << 22
_TOTAL_ROW = re.compile(r'(?i)\s*"?(totals?|sum|mean|average)"?[\s,;|]')
_MISSING_VALUES = [
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "nan",
    "+nan",
    "-nan",
    "NaN",
    "NAN",
    "null",
    "None",
]


def _read_blocks(path: Path, block_size: int) -> Iterator[tuple[int, list[str], bool]]:
    """Blocks of lines, each with its first line number and whether its last line is terminated."""
    file_size = path.stat().st_size
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        file = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace")
        line_number, text_size = 1, 0
        while text := file.read(block_size) + file.readline(MAX_LINE_LENGTH + 1):
            lines = text.removesuffix("\n").split("\n")
            text_size += len(text)
            if max(map(len, lines)) > MAX_LINE_LENGTH:
                raise UserError(
                    f"a line may have at most {MAX_LINE_LENGTH:,} characters. Write one row per line."
                )
            check_gzip_ratio(text_size, raw.tell())
            estimated_rows = (line_number + len(lines)) * file_size / raw.tell()
            if max(text_size, file_size) > MAX_BYTES or (
                text_size > _BLOCK_SIZE and estimated_rows > MAX_ROWS
            ):
                raise UserError(
                    f"it is over the limit of {MAX_BYTES / 1e9:g} GB or {MAX_ROWS:,} rows of text. "
                    "Thin the rows, or use HDF5."
                )
            yield line_number, lines, text.endswith("\n")
            line_number += len(lines)


def read_layout(path: Path, identify: Identify, allow_preamble: bool) -> tuple[Layout, list[float]]:
    """The layout, and with `allow_preamble` the numbers of a first row that is shorter than the next."""
    numbered = (item for first, lines, _ in _read_blocks(path, 1 << 14) for item in enumerate(lines, first))
    preview, rows = [], []
    for number, line in itertools.islice(numbered, MAX_TITLE_LINES + _PREVIEW_ROWS):
        if line.strip(EMPTY_ROW_CHARACTERS):
            preview.append((number, line))
            rows += [] if is_comment(line) else [(number, line)]
        if len(rows) == _PREVIEW_ROWS:
            break
    try:
        layout = detect_layout(preview, identify)
        data = [(number, line) for number, line in rows if number >= layout.first_line][:2]
        cells = [[c.strip() for c in split_cells(line, layout.separator) if c.strip()] for _, line in data]
    except csv.Error as error:
        raise UserError(f"it is not a table ({error}).") from None
    if allow_preamble and len(data) == 2 and count_numbers(cells[0]) == len(cells[0]) < len(cells[1]):
        preamble = [_parse_number(cell) for cell in cells[0]]
        return replace(layout, first_line=data[1][0]), preamble
    return layout, []


def read_rows(path: Path, layout: Layout, text_indices: Sequence[int]) -> pd.DataFrame:
    """The rows, indexed by line number, with columns labelled by position."""

    is_first_column_text = 0 in text_indices or not layout.starts_with_number
    blocks = []
    for first, lines, is_terminated in _read_blocks(path, _BLOCK_SIZE):
        rows = {
            number: row
            for number, line in enumerate(lines, first)
            if number >= layout.first_line and (row := _clean_row(number, line, layout, is_first_column_text))
        }
        if not is_terminated and first + len(lines) - 1 in rows:
            _check_last_cell(rows, layout)
        if rows and _TOTAL_ROW.match(rows[last := next(reversed(rows))]):
            raise UserError(f"line {last} is a spreadsheet's summary row: {rows[last]!r:.80}. Remove it.")
        if rows:
            blocks.append(_parse_block(rows, layout, text_indices))
    if not blocks:
        raise UserError("it has a header but no rows of numbers. Write or fetch it again.")
    return pd.concat(blocks) if len(blocks) > 1 else blocks[0]


def _clean_row(number: int, line: str, layout: Layout, is_first_column_text: bool) -> str:
    """The line without its comment, or "" if it is not data. Counts cells, since pandas pads short rows."""
    width = len(layout.labels)
    if not line.strip(EMPTY_ROW_CHARACTERS):
        return line if line == '""' and width == 1 else ""  # pandas writes a NaN in a single column as ""
    if "#" in line:
        line = _remove_comment(number, line, layout, is_first_column_text)
        if not line:
            return ""
    if line.count('"') % 2:
        raise UserError(f"line {number} has a quotation mark that is not closed. Remove it.")
    cells = split_cells(line, layout.separator)
    if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
        raise UserError(
            f"line {number} has {len(cells)} cell(s), not {width}: {line!r:.80}. If the file is truncated, "
            'write or fetch it again; if the line is not data, begin it with "# ".'
        )
    return line if layout.separator or '"' in line else " ".join(cells)


def _remove_comment(number: int, line: str, layout: Layout, is_first_column_text: bool) -> str:
    before, _, after = line.partition("#")
    if before.strip():
        cells = [] if before.count('"') % 2 else split_cells(before, layout.separator)
        return before if len(cells) == len(layout.labels) and is_number(cells[-1].strip()) else line
    cells = [cell.strip() for cell in split_cells(line, layout.separator)]
    if not after[:1].strip() or len(cells) < len(layout.labels) or not count_numbers(cells[1:]):
        return line if HASH_CELL.match(line) and after[:1].isalpha() else ""
    if HASH_CELL.match(line):
        return line if is_first_column_text or after[:1].isalpha() else ""
    if is_first_column_text:
        raise UserError(
            f"line {number} may be a comment or a row named {cells[0]!r:.80}. For a comment, put a space "
            "after the #; for a row, put the name in quotation marks."
        )
    return ""


def _check_last_cell(rows: dict[int, str], layout: Layout) -> None:
    """Detect truncation in a file with no final newline: its last cell is shorter than all above it."""
    *above, last = (split_cells(row, layout.separator)[-1].strip() for row in list(rows.values())[-1000:])
    if len(above) >= 10 and len(last) < min(map(len, above)):
        raise UserError(
            f"line {max(rows)} ends the file with {last!r}, shorter than any cell above it, so the file "
            "looks truncated. Write or fetch it again; if that value is complete, add a newline after it."
        )


def _parse_block(rows: dict[int, str], layout: Layout, text_indices: Sequence[int]) -> pd.DataFrame:

    indices = range(len(layout.labels))
    block = pd.read_csv(
        io.StringIO("\n".join(rows.values())),
        sep=layout.separator or r"\s+",
        decimal="," if layout.decimal_comma else ".",
        header=None,
        usecols=indices,
        dtype=dict.fromkeys(text_indices, str) or None,
        na_values={i: [""] if i in text_indices else _MISSING_VALUES for i in indices},
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    if len(block) != len(rows):
        raise UserError("its quotation marks span several lines. Save it as plain CSV.")
    block.index = pd.Index(np.fromiter(rows, np.int64), name="line")
    parse_cell = functools.cache(lambda cell: _parse_cell(str(cell).strip(), layout.decimal_comma))
    for index, dtype in block.dtypes.items():
        if dtype.kind not in "fiub" and index not in text_indices:
            block[index] = block[index].astype(object).map(parse_cell)
    return block


def _parse_cell(cell: str, decimal_comma: bool) -> float | str:
    """A float if the cell is a number, including Fortran's D exponent; otherwise the text."""
    if cell in _MISSING_VALUES:
        return np.nan
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    # With decimal commas a point may be a thousands separator, and vice versa.
    if is_number(cell) and ("." if decimal_comma else ",") not in cell:
        return _parse_number(cell)
    return cell


def _parse_number(cell: str) -> float:
    return float(cell.lower().replace("d", "e").replace(",", "."))
