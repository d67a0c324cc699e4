"""Divide the rows of one table into events."""

import numpy as np
import pandas as pd

from popinfer.catalog.reader import Samples, check_size
from popinfer.utils.errors import UserError


def group_by_event(samples: Samples, column: str) -> Samples:
    """The events that `column` names, in the order of their first rows.

    If the rows already belong to named events, `column` must be constant within each.
    """
    labels = np.asarray(samples.load([column])[column])
    if samples.names:
        boundaries = np.cumsum([] if samples.counts is None else samples.counts)
        if not np.isin(np.flatnonzero(labels[1:] != labels[:-1]) + 1, boundaries).all():
            raise UserError(
                f"its column {column!r} names events, but varies within one event of the file. "
                f'If it names something else, add ignore_columns = ["{column}"].'
            )
        return samples
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    check_size(0, len(distinct))
    # Labels that differ only in white space or encoding name the same event.
    indices, names = pd.factorize(np.array(list(map(_format_label, distinct.tolist())), object))
    if "" in names:
        row = np.argmax(names[indices][codes] == "")
        location = f"row {row + 1}" if samples.line_numbers is None else f"line {samples.line_numbers[row]}"
        raise UserError(f"{location} has an empty {column}. Name the event in every row.")
    return samples.grouped(names.tolist(), indices[codes])


def _format_label(label: object) -> str:
    if pd.isna(label):
        return ""
    return (label.decode() if isinstance(label, bytes) else str(label)).strip()
