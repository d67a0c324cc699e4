"""Text tables, and numpy's .npy and .npz files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from popinfer import Columns, Reader, Samples
from popinfer.catalog import INJECTION_TOTALS, PARAMETERS, canonicalize_name, identify_column, is_event_column
from popinfer.tables import TableOptions, get_numbers, is_numpy_file, read_table
from popinfer_formats.parsing import content


class TextTable(Reader):
    """A row for each sample, as UTF-8 text or in numpy's .npy or .npz format.

    Commas, semicolons, tabs, bars or spaces separate the cells. Titles above the header, `#` comments and
    empty rows are skipped. A column called `event` divides the table into events.
    """

    generic = True

    def recognises(self, path: Path) -> bool:
        start = content.read_head(path)
        is_utf16 = start.startswith((b"\xff\xfe", b"\xfe\xff"))
        is_text = is_utf16 or not (b"\0" in start or start.startswith((b"CDF\x01", b"{", b"\x80")))
        return is_text or is_numpy_file(path)

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        return self.read_with_options(path, label, TableOptions())

    def read_with_options(self, path: Path, label: str | None, options: TableOptions) -> list[Samples]:
        def get_standard_name(label: str) -> str:
            return canonicalize_name(options.apply_rename(label) or "")

        def is_event_name(label: str) -> bool:
            return is_event_column(get_standard_name(label)) or get_standard_name(label) == "name"

        def identify(label: str) -> str | None:
            return identify_column(get_standard_name(label))

        table = read_table(path, options.columns, identify=identify, is_text=is_event_name)
        has_header = all(isinstance(label, str) for label in table.columns)
        if not has_header:
            table.columns = [f"column_{index + 1}" for index in table.columns]
        # A parameter is always treated as numeric, so that a non-numeric cell is reported with its line.
        text_columns = [
            label
            for label, dtype in table.dtypes.items()
            if dtype.name == "str" and get_standard_name(label) not in PARAMETERS
        ]

        def load(labels: Sequence[str]) -> Columns:
            return {
                label: np.asarray(table[label], object)
                if label in text_columns
                else get_numbers(table, label, allow_nan=True)
                for label in labels
            }

        scalars = table.attrs["scalars"]
        samples = Samples(
            [label for label in table.columns if label not in text_columns],
            load,
            attributes={key: scalars[key] for key in INJECTION_TOTALS if key in scalars},
            text_columns=text_columns,
            units=table.attrs["units"],
            line_numbers=table.index.to_numpy() if table.index.name == "line" else None,
            has_header=has_header,
        )
        return [samples]
