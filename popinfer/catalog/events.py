"""The catalogue: posterior samples of events, in the coordinates that a model requests."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from popinfer.catalog.duplicates import check_duplicate_samples
from popinfer.catalog.event_names import check_event_names
from popinfer.catalog.event_set import EventSet, InputSettings
from popinfer.catalog.inputs.in_memory import events_to_samples
from popinfer.catalog.inputs.origin import SampleInput
from popinfer.catalog.names import canonicalize_name, get_physical_range
from popinfer.catalog.normalization import describe_normalization
from popinfer.catalog.reader import Frame, Samples, check_size
from popinfer.catalog.table import SampleTable
from popinfer.posterior import EvidenceNormalization
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError, make_unknown_name_error
from popinfer.utils.formatting import make_printable

_MAX_LISTED = 8
_IDENTIFYING_COLUMNS = (
    "mass_1",
    "mass_1_source",
    "chirp_mass",
    "luminosity_distance",
    "lambda_1",
    "lambda_2",
)


class Catalog:
    """Columns are read when a table first needs them. Names are bilby's."""

    def __init__(self, event_sets: Sequence[EventSet], allow_copies: bool = True) -> None:
        self._sets, self._needs_duplicate_check = list(event_sets), not allow_copies
        self.names = [name for each in event_sets for name in each.names]
        if not self.names:
            raise UserError("the catalogue has no events. List their files: [catalog] files = [...].")
        check_size(0, len(self.names))
        if len(set(self.names)) < len(self.names):
            name = Counter(self.names).most_common(1)[0][0]
            origins = " and ".join(each.origin for each in event_sets if name in each.names)
            raise UserError(
                f"event {name!r} is listed twice, in {origins}. List it once; or, if these are different "
                "events, give each file a distinct name: names = [...]."
            )
        if not allow_copies:
            check_event_names({name: each.origin for each in event_sets for name in each.names})

    @classmethod
    def from_events(
        cls, events: Mapping[str, Any], prior: Mapping[str, Any] | None = None, frame: Frame | None = None
    ) -> Self:
        """From a dict of arrays, a DataFrame, a Dataset or a result for each event.

        `prior` is written as a `[catalog.prior]` table is. A result records its prior.
        """
        settings = InputSettings(frame, prior or {})
        return cls([EventSet(SampleInput(samples), settings) for samples in events_to_samples(events)])

    @classmethod
    def from_flat(
        cls,
        columns: Columns,
        counts: int | Sequence[int] | Array,
        names: Sequence[str] | None = None,
        prior: Mapping[str, Any] | None = None,
        frame: Frame | None = None,
    ) -> Self:
        """From all events' concatenated samples, without a copy. `counts` is each event's sample count."""
        flat = {name: np.asarray(values).reshape(-1) for name, values in columns.items()}
        sizes = np.asarray(counts)
        if not sizes.ndim:
            sizes = np.full(len(next(iter(flat.values()))) // sizes, sizes)
        names = [f"event_{index}" for index in range(len(sizes))] if names is None else list(names)
        samples = Samples.from_columns(flat, names=names, counts=sizes)
        return cls([EventSet(SampleInput(samples), InputSettings(frame, prior or {}))])

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def _locations(self) -> dict[str, tuple[EventSet, int]]:
        return {name: (each, index) for each in self._sets for index, name in enumerate(each.names)}

    def _locate_event(self, name: str) -> tuple[EventSet, int]:
        if name not in self._locations:
            raise make_unknown_name_error("event", name, self.names[:2000])
        return self._locations[name]

    def event(self, name: str) -> Self:
        """A catalogue of that one event."""
        event_set, index = self._locate_event(name)
        if self._needs_duplicate_check:
            # Single-event catalogues never share a table, so check for duplicates here.
            shared = set.intersection(*(set(each.columns.spellings) for each in self._sets))
            check_duplicate_samples(self.samples([name for name in _IDENTIFYING_COLUMNS if name in shared]))
            self._needs_duplicate_check = False
        return type(self)([event_set.select_events([index])])

    def drop_event(self, name: str) -> Self:
        """The catalogue without that event."""
        event_set, dropped = self._locate_event(name)
        remainder = event_set.select_events(
            [index for index in range(len(event_set.names)) if index != dropped]
        )
        sets = (remainder if each is event_set else each for each in self._sets)
        return type(self)([each for each in sets if each.names])

    def attributes(self, name: str) -> Mapping[str, Any]:
        """The root attributes of an event that is a popinfer result."""
        return self._locate_event(name)[0].columns.samples.attributes

    def get_unconverged_events(self) -> dict[str, list[str]]:
        """The stored problems of each event that is a popinfer result marked as unconverged."""
        return {
            name: json.loads(attributes.get("problems", "[]"))
            for each in self._sets
            if not (attributes := each.columns.samples.attributes).get("converged", 1)
            for name in each.names
        }

    def has(self, column: str, assume_cosmology: bool = True) -> bool:
        """Whether every event has the column, or the columns to derive it from.

        With `assume_cosmology=False`, only a cosmology that the file or config states may be used.
        """
        return all(each.has(canonicalize_name(column), assume_cosmology) for each in self._sets)

    def require_stated_cosmology(self, coordinates: Sequence[str]) -> None:
        """Raise `UserError` if `table(coordinates)` depends on a cosmology that is not stated."""
        for each in self._sets:
            each.require_stated_cosmology([canonicalize_name(name) for name in coordinates])

    def has_prior(self, coordinates: Sequence[str]) -> bool:
        """Whether every event has these columns, and a known sampling prior on them."""
        requested = [canonicalize_name(name) for name in coordinates]
        return all(each.has_prior(requested) for each in self._sets)

    def bounds(self, column: str) -> tuple[float, float]:
        """The support of the priors stated on `column` itself, or else its physical range."""
        lows, highs = zip(*(each.get_bounds(canonicalize_name(column)) for each in self._sets), strict=True)
        minimum, maximum = get_physical_range(canonicalize_name(column))
        return max(minimum, min(lows)), min(maximum, max(highs))

    def table(self, coordinates: Sequence[str]) -> SampleTable:
        """Every sample in these coordinates, with the sampling prior's density transformed to them."""
        table = SampleTable.join([each.make_table(coordinates) for each in self._sets])
        if self._needs_duplicate_check:
            check_duplicate_samples(table)
        return table

    def describe_normalization(self, coordinates: Sequence[str]) -> EvidenceNormalization:
        """The normalisation of `log_prior` in `table(coordinates)`, which must have been called."""
        return describe_normalization(self._sets, coordinates)

    def samples(self, columns: Sequence[str]) -> SampleTable:
        """Any columns, without the sampling prior: `log_prior` is zero."""
        return SampleTable.join([each.make_table(columns, terms=[]) for each in self._sets])

    @property
    def counts(self) -> Array:
        """The number of samples of each event."""
        return np.concatenate([np.diff(each.offsets) for each in self._sets])

    def describe(self) -> list[str]:
        """Lines that describe the inputs, and the prior and derived columns of each table made so far."""
        counts = self.counts
        sizes = f"{counts.min():,}" + (f" to {counts.max():,}" if counts.max() > counts.min() else "")
        if len(self) == 1:
            lines = [f"Catalogue: 1 event, {sizes} samples"]
        else:
            lines = [f"Catalogue: {len(self):,} events, {sizes} samples each"]
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for each in self._sets:
            groups[tuple(each.describe())] += each.names
        for description, names in list(groups.items())[:_MAX_LISTED]:
            lines += [f"  {format_names(names)}", *(f"    {line}" for line in description)]
        if len(groups) > _MAX_LISTED:
            lines.append(f"  and {len(groups) - _MAX_LISTED} more groups, with other formats or priors")
        return [make_printable(line) for line in lines]


def format_names(names: Sequence[str]) -> str:
    remainder = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + remainder
