"""Map a table's column labels to standard names, and reject unknown columns."""

import fnmatch
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from popinfer.plugin.options import Options
from popinfer.tables.layout import Identify
from popinfer.tables.reading import read_table
from popinfer.tables.units import split_unit
from popinfer.utils.errors import UserError


def normalize_name(label: str) -> str:
    """A label in lower case, with underscores for spaces."""
    return "_".join(label.casefold().split())


class TableOptions(Options):
    """Config keys that apply to any table file."""

    columns: list[str] = Field(default_factory=list)
    """The name of each column, for a file with no header."""
    rename: dict[str, str] = Field(default_factory=dict)
    """A standard name for each unrecognised column, as in `{ w = "weight" }`."""
    ignore_columns: list[str] = Field(default_factory=list)
    """Columns to leave unread, by name or glob pattern."""

    def apply_rename(self, label: str) -> str | None:
        """The label after `rename`, or None if `ignore_columns` lists it. Letter case is ignored."""
        name = normalize_name(label)
        renamed = {normalize_name(old): new for old, new in self.rename.items()}
        if name in renamed:
            return renamed[name]
        patterns = map(normalize_name, self.ignore_columns)
        is_ignored = any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        return None if is_ignored else label


def resolve_columns(
    labels: Iterable[Any], identify: Identify, options: TableOptions, section: str, choices: Sequence[str]
) -> dict[str, str]:
    """The standard name for each label that `options` does not ignore. An unknown label is an error.

    The message names the config table `section`, such as "[[nicer]]", and offers the names in `choices`.
    """
    labels = list(labels)
    if not all(isinstance(label, str) for label in labels):
        raise UserError(
            f"it has {len(labels)} column(s) and no header line that names each. Name them in the file's "
            f"order under {section}: columns = {json.dumps(['NAME'] * min(len(labels), 12))}, with names "
            f"such as {', '.join(choices)}."
        )
    renamed = {label: name for label in labels if (name := options.apply_rename(label)) is not None}
    resolved = {label: identify(name) for label, name in renamed.items()}
    if unknown := [label for label, name in resolved.items() if name is None]:
        renames = options.rename | dict.fromkeys(unknown[:3], "NAME")
        pairs = ", ".join(f"{_format_toml(old)} = {_format_toml(new)}" for old, new in renames.items())
        ignored = [*options.ignore_columns, *unknown]
        raise UserError(
            f"unrecognised column(s) {', '.join(map(repr, unknown))}. Under {section}, name each one "
            f"(NAME may be {', '.join(choices)}):\n  rename = {{ {pairs} }}\n"
            f"or, if it does not affect the result:\n  ignore_columns = {_format_toml(ignored)}"
        )
    return {label: name for label, name in resolved.items() if name}


def find_column_labels(
    columns: Iterable[Any],
    identify: Identify,
    options: TableOptions,
    section: str,
    choices: Sequence[str],
    source: Path | str,
) -> dict[str, str]:
    """The label in `source` of each standard name. Raises if a column is unknown, or two share a name."""
    try:
        resolved = resolve_columns(columns, identify, options, section, choices)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    labels: dict[str, str] = {}
    for label, name in resolved.items():
        if labels.setdefault(name, label) != label:
            raise UserError(
                f"{source}: the columns {labels[name]!r} and {label!r} both mean {name}. Under {section}, "
                "add the one that should not be used to ignore_columns."
            )
    return labels


def _format_toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def read_columns(
    path: Path,
    spellings: Mapping[str, str],
    options: TableOptions,
    section: str,
    unused: str = "",
    allow_preamble: bool = False,
    read: Callable[..., pd.DataFrame] = read_table,
) -> pd.DataFrame:
    """Read a table, and rename its columns to the keys of `spellings`.

    Each value of `spellings` is a regular expression for that name's other spellings, in lower case and
    without a unit. Columns that match the regular expression `unused` are dropped. `read` replaces
    `read_table` for other file formats.
    """

    def identify(label: str) -> str | None:
        for name in (normalize_name(label), normalize_name(split_unit(label)[0])):
            for standard, pattern in spellings.items():
                if name == standard or (name and re.fullmatch(pattern, name)):
                    return standard
            if name and re.fullmatch(unused, name):
                return ""
        return None

    table = read(path, options.columns, identify=identify, allow_preamble=allow_preamble)
    labels = find_column_labels(table.columns, identify, options, section, list(spellings), path)
    resolved = {label: name for name, label in labels.items()}
    units = table.attrs["units"]
    table = table[list(resolved)].rename(columns=resolved)
    table.attrs["units"] = {name: units[label] for label, name in resolved.items() if label in units}
    return table
