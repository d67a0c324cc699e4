"""A reader's samples under standard column names. Each column is read on demand, and cached."""

import functools
from collections.abc import Sequence

import numpy as np

from popinfer.catalog.coordinates import Rule, find_derivations, find_obtainable
from popinfer.catalog.inputs.origin import attribute_errors_to
from popinfer.catalog.names import canonicalize_name, is_frameless_mass
from popinfer.catalog.reader import Frame, Samples, check_size
from popinfer.catalog.table import compute_offsets
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError, make_unknown_name_error


class NamedColumns:
    def __init__(self, samples: Samples, origin: str, frame: Frame | None) -> None:
        self.samples, self.origin = samples, origin
        standard_names = set(map(canonicalize_name, samples.columns))
        self.frameless_masses = masses = [name for name in samples.columns if is_frameless_mass(name)]
        has_source_column = any(f"{canonicalize_name(name)}_source" in standard_names for name in masses)
        self.frame = samples.frame or ("detector" if has_source_column else frame)
        self.unframed = {} if self.frame else {canonicalize_name(name): name for name in masses}
        """Masses that cannot be used until their frame is stated."""
        self.spellings: dict[str, list[str]] = {}
        """The file's names for each usable column."""
        for name in samples.columns:
            if self.frame or name not in self.frameless_masses:
                self.spellings.setdefault(self.standardize_name(name), []).append(name)
        self.obtainable = find_obtainable(self.spellings)
        self._rules = find_derivations(frozenset(self.spellings))
        self._loaded: dict[str, Array] = {}
        self._row_count = None if samples.counts is None else int(np.sum(samples.counts))

    def standardize_name(self, name: str) -> str:
        """The standard form of a name in the file or its config, with `_source` added in the source frame."""
        in_source_frame = self.frame == "source" and self.frameless_masses and is_frameless_mass(name)
        return f"{canonicalize_name(name)}_source" if in_source_frame else canonicalize_name(name)

    def resolve_name(self, name: str) -> str:
        """The standard name of a column that the config names, which must exist."""
        if canonicalize_name(name) not in self.spellings:
            raise make_unknown_name_error("column", name, self.spellings)
        return canonicalize_name(name)

    def find_first(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.spellings), None)

    def _list_dependencies(self, names: Sequence[str]) -> list[str]:
        """`names` and all the columns that they are derived from, in topological order."""
        ordered = []
        for name in names:
            inputs = self._rules[name].inputs if name in self._rules else ()
            ordered += [*self._list_dependencies(inputs), name]
        return list(dict.fromkeys(ordered))

    def list_stored_inputs(self, names: Sequence[str]) -> list[str]:
        return [name for name in self._list_dependencies(names) if name not in self._rules]

    def list_rules(self, names: Sequence[str]) -> list[Rule]:
        """The rules that derive `names`, in the order of evaluation."""
        return [self._rules[name] for name in self._list_dependencies(names) if name in self._rules]

    def load(self, names: Sequence[str]) -> dict[str, Array]:
        self._loaded |= self._read_uncached(names, self.spellings)
        return {name: self._loaded[name] for name in names}

    def peek(self, names: Sequence[str], cache: bool = False) -> list[Array]:
        """Read columns, including masses of unknown frame. They stay in memory only with `cache`."""
        spellings = self.spellings | {mass: [name] for mass, name in self.unframed.items()}
        if missing := [name for name in names if name not in spellings]:
            raise make_unknown_name_error("column among the prior's coordinates", missing[0], spellings)
        columns = self._loaded | self._read_uncached(names, spellings)
        self._loaded = columns if cache else self._loaded
        return [columns[name] for name in names]

    def _read_uncached(self, names: Sequence[str], spellings: dict[str, list[str]]) -> dict[str, Array]:
        # Bilby's name takes precedence over an alias. Spellings of equal precedence must agree.
        uncached = [name for name in names if name not in self._loaded]
        preferred = {n: [s for s in spellings[n] if s.casefold() == n] or spellings[n] for n in uncached}
        names_to_read = [spelling for group in preferred.values() for spelling in group]
        read = dict(zip(names_to_read, self._read(names_to_read), strict=True)) if names_to_read else {}
        for name, (first, *others) in preferred.items():
            if other := next((o for o in others if not np.allclose(read[o], read[first], 1e-4)), None):
                raise UserError(f"its columns {first} and {other} both mean {name}, but differ. Rename one.")
        return {name: read[group[0]] for name, group in preferred.items()}

    def _read(self, names: list[str]) -> list[Array]:
        with attribute_errors_to(self.origin):
            loaded = self.samples.load(names)
            columns = [np.asarray(loaded[name]) for name in names]
            for name, values in zip(names, columns, strict=True):
                if values.ndim != 1 or values.dtype.kind not in "fiub":
                    raise UserError(f"{name} must be a one-dimensional column of real numbers.")
                self._row_count = len(values) if self._row_count is None else self._row_count
                if len(values) != self._row_count:
                    raise UserError(
                        f"{name} has {len(values)} values where {self._row_count} are expected. "
                        "Give every column one value for each sample."
                    )
            return [np.ascontiguousarray(values, dtype=float) for values in columns]

    @functools.cached_property
    def offsets(self) -> Array:
        """The first row of each event, followed by the total number of rows."""
        if self._row_count is None:
            self._read(list(self.samples.columns[:1]))
        counts = [self._row_count or 0] if self.samples.counts is None else self.samples.counts
        with attribute_errors_to(self.origin):
            check_size(int(np.sum(counts)), len(counts))
            if len(counts) != len(self.samples.names) or not len(counts):
                raise UserError(f"it has {len(self.samples.names)} names for {len(counts)} events.")
            if np.min(counts) <= 0:
                name = self.samples.names[int(np.argmin(counts))]
                raise UserError(f"event {name!r} has no samples. Exclude it.")
        return compute_offsets(counts)
