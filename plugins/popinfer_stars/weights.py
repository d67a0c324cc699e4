"""The prior weights of a set of equations of state, read from a file."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from popinfer import Array, UserError
from popinfer.tables import get_numbers, normalize_name, read_table

_COLUMNS = {
    "name": r"name|eos|file|file_?name|label",
    "weight": r"w|(prior_)?weights?|weight_\w+|prior|prob|probability",
    "log_weight": r"(log|ln)_?(w|weights?)",
}


def read_weights(path: Path, labels: Sequence[str], is_order_ambiguous: bool) -> Array:
    """One weight for each label: by the column `name`, or else by position."""
    frame = read_table(path, identify=_identify_column, is_text=lambda name: _identify_column(name) == "name")
    columns = {_identify_column(label): label for label in frame if isinstance(label, str)}
    if frame.columns.tolist() == [0]:
        weights = get_numbers(frame, 0)
    elif len(columns) != len(frame.columns) or columns.keys() - {"name"} not in ({"weight"}, {"log_weight"}):
        raise UserError(
            f"{path} must be one column of weights, or have a header with weight or log_weight (natural "
            f"logarithm), and optionally name. Its columns are {', '.join(map(str, frame.columns))}."
        )
    elif "weight" in columns:
        weights = get_numbers(frame, columns["weight"])
    else:
        log_weights = get_numbers(frame, columns["log_weight"])
        weights = np.exp(log_weights - log_weights.max())
    if "name" in columns:
        return weights[_match_names(path, frame[columns["name"]].astype(str).str.strip().tolist(), labels)]
    if is_order_ambiguous:
        raise UserError(
            f"the rows of {path} may follow the files in numerical order, but a pattern lists them "
            "alphabetically (1, 10, 100, 2). Add a column name to it, or give files in the rows' order, as "
            'in files = ["?.dat", "??.dat", "???.dat"].'
        )
    return weights


def _identify_column(label: str) -> str | None:
    name = normalize_name(label)
    return next((key for key, pattern in _COLUMNS.items() if re.fullmatch(pattern, name)), None)


def _match_names(path: Path, names: Sequence[str], labels: Sequence[str]) -> list[int]:
    """The row of each label, which may be listed without its suffix. Other rows are ignored."""
    rows: dict[str, int] = {}
    for row, name in enumerate(names):
        if rows.setdefault(name, row) != row:
            raise UserError(f"{path} lists {name!r} twice. Keep one row.")
    indices = []
    for label in labels:
        if (index := rows.get(label, rows.get(str(PurePosixPath(label).with_suffix(""))))) is None:
            raise UserError(f"{path} has no row named {label!r}. Add one.")
        indices.append(index)
    return indices


def is_numerically_sorted(labels: Sequence[str]) -> bool:
    """Whether the labels are in order when the numbers in them are compared as numbers."""
    keys = [re.sub(r"\d+", lambda match: match[0].zfill(20), label) for label in labels]
    return keys == sorted(keys)
