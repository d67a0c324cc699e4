"""The reader interface: a file → samples, with their frame and sampling prior."""

import fnmatch
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from popinfer.plugin.base import Plugin
from popinfer.tables import TableOptions
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError

type Frame = Literal["detector", "source"]

MAX_SAMPLES = 200_000_000
MAX_EVENTS = 1_000_000


@dataclass(frozen=True)
class Samples:
    """One event's samples, or the concatenated samples of many. Nothing is read until `load` is called."""

    columns: Sequence[str]
    """The numeric columns. Bilby's names and their common spellings are understood."""
    load: Callable[[Sequence[str]], Columns]
    """Reads some of the columns, as one-dimensional arrays of one length."""
    names: Sequence[str] = ()
    """The event names. If empty, the file holds one event, whose name is taken from the file name."""
    counts: Sequence[int] | Array | None = None
    """The number of samples of each event. Optional for a single event."""
    frame: Frame | None = None
    """The frame of masses without a suffix, if the format defines it."""
    prior: Mapping[str, Any] = field(default_factory=dict)
    """The sampling prior that the file states, written as a `[catalog.prior]` table."""
    label: str = ""
    """The label of the analysis that was read, in a file with several."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    cosmology: Mapping[str, float] = field(default_factory=dict)
    """The flat ΛCDM that relates its redshifts to distances, as `H0` and `Om0`, if the file states it."""
    text_columns: Sequence[str] = ()
    """Further columns that `load` reads as text. One of them may name each row's event."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The units that the file states, by column. Values are converted from them."""
    line_numbers: Array | None = None
    """Each row's line in a text file, for error messages."""
    has_header: bool = True
    """False if the file does not name its columns."""

    @classmethod
    def from_columns(cls, columns: Columns, **fields: Any) -> Self:
        """Samples that are already in memory."""
        return cls(list(columns), lambda names: {name: columns[name] for name in names}, **fields)

    def grouped(self, names: Sequence[str], event_of_row: Array) -> Self:
        """The same rows as several events, given each row's index into `names`."""
        counts = np.bincount(event_of_row, minlength=len(names))
        if (event_of_row[1:] >= event_of_row[:-1]).all():
            return replace(self, names=names, counts=counts)
        return replace(self.select_rows(np.argsort(event_of_row, kind="stable")), names=names, counts=counts)

    def select_rows(self, indices: Array) -> Self:
        """The rows at these indices, as one event."""

        def load(names: Sequence[str]) -> Columns:
            return {name: np.asarray(values)[indices] for name, values in self.load(names).items()}

        line_numbers = None if self.line_numbers is None else self.line_numbers[indices]
        return replace(self, load=load, counts=[len(indices)], line_numbers=line_numbers)


class Reader(Plugin):
    """Reads one format of samples file. It must execute nothing from the file."""

    kind: ClassVar[str] = "reader"
    generic: ClassVar[bool] = False
    """A generic reader is tried only on files that no other reader recognises."""
    reads_results: ClassVar[bool] = False
    """Whether its files are popinfer results."""

    @abstractmethod
    def recognises(self, path: Path) -> bool:
        """Whether the content is of this format. It is called on every file, so it should be fast."""

    @abstractmethod
    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        """The file's events. `label` is one of `labels(path)`, for a format that has labels."""

    def read_with_options(self, path: Path, label: str | None, options: TableOptions) -> list[Samples]:
        """As `read`. A format whose files may lack a header overrides it, to use `options.columns`."""
        return self.read(path, label)

    def labels(self, path: Path) -> list[str]:
        """The labels of the analyses in the file, for a format that can hold several."""
        return []

    def default_labels(self) -> Sequence[str]:
        """Patterns that select the analysis if the config gives no `label`, in order of preference."""
        return ()

    def choose_label(self, path: Path, patterns: Sequence[str]) -> str | None:
        """The label that matches the first successful pattern. A pattern that matches several is an error."""
        labels = self.labels(path)
        if not labels:
            return None
        for pattern in patterns or [*self.default_labels(), "*"]:
            matches = [pattern] if pattern in labels else fnmatch.filter(labels, pattern)
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise UserError(f'it holds several analyses: {", ".join(matches)}. Choose: label = "NAME".')
        raise UserError(f"no label matches {' or '.join(patterns)}. Choose from: {', '.join(labels)}.")


def check_size(sample_count: int, event_count: int = 1) -> None:
    """Raise `UserError` if a file's declared size exceeds the limits. Call it before reading the data."""
    if sample_count > MAX_SAMPLES or event_count > MAX_EVENTS:
        raise UserError(
            f"{sample_count:,} samples in {event_count:,} event(s) exceed the limit of {MAX_SAMPLES:,} "
            f"samples and {MAX_EVENTS:,} events. Thin the samples."
        )
