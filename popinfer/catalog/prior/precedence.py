"""Merge the config's sampling prior with the file's. Neither is discarded silently."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from popinfer.catalog.inputs.columns import NamedColumns
from popinfer.catalog.names import PRIOR_COLUMNS, canonicalize_name, is_bookkeeping
from popinfer.catalog.prior.config import PriorConfig
from popinfer.catalog.prior.density import PRESET_BLOCKS, SamplingPrior, UnmeasuredParameterError
from popinfer.catalog.prior.jacobians import get_block
from popinfer.catalog.prior.terms import Term
from popinfer.catalog.reader import Samples
from popinfer.catalog.table import SampleTable, subtract_event_means
from popinfer.utils.errors import UserError

MAX_LOG_RATIO_STD = 0.05  # two priors agree if their log ratio scatters less than this within each event
_COLUMN_KEYS = {"column", "coordinates"}

Precedence = Literal["config", "file"] | None
"""Which prior applies if the two differ. With None, a difference is an error."""


class ConvertedTable(NamedTuple):
    table: SampleTable
    description: list[str]
    """The prior and the derived columns, as `popinfer check` prints them."""
    terms: Sequence[Term]


type Convert = Callable[[SamplingPrior, Sequence[str]], ConvertedTable]


def choose_precedence(files: Iterable[Samples], config: PriorConfig) -> Precedence:
    if config.override is not None:
        return "config" if config.override else "file"
    # The config's prior is meant for the files that record none, unless it is a whole release's preset.
    return "file" if not config.preset and not all(map(_has_stored_prior, files)) else None


def _has_stored_prior(samples: Samples) -> bool:
    return bool(samples.prior) or any(canonicalize_name(name) in PRIOR_COLUMNS for name in samples.columns)


class StatedPriors:
    """`main` is the config's prior, completed by the file's. `file_first` is the reverse, if both exist."""

    def __init__(
        self,
        columns: NamedColumns,
        config: Mapping[str, Any],
        precedence: Precedence,
        section: str,
        weights: str | None,
    ) -> None:
        self._columns, self._precedence, self._section, self._weights = columns, precedence, section, weights
        self._has_preset = "preset" in config
        from_file = columns.samples.prior
        if config.keys() & _COLUMN_KEYS:
            main = [config]
            file_first = [] if "column" in from_file else [from_file, config]
        else:
            if not from_file and (column := columns.find_first(PRIOR_COLUMNS)):
                from_file = {"column": column}
            main = [config, from_file]
            file_first = [from_file] if "column" in from_file else [from_file, config]
        self.main = self._merge(main)
        may_conflict = config and from_file and file_first and precedence != "config"
        self.file_first = self._merge(file_first) if may_conflict else None

    def _merge(self, statements: Sequence[Mapping[str, Any]]) -> SamplingPrior:
        columns = self._columns
        layers: list[Any] = []
        for stated in statements:
            keys = [key for key in stated if key not in ("preset", *_COLUMN_KEYS)]
            layers.append({columns.standardize_name(key): stated[key] for key in keys})
            layers += [stated["preset"]] if "preset" in stated else []
        column_spec = next((stated for stated in statements if stated.keys() & _COLUMN_KEYS), None)
        if column_spec is None:
            return SamplingPrior(layers, self._section)
        column = columns.resolve_name(
            column_spec.get("column") or columns.find_first(PRIOR_COLUMNS) or "prior"
        )
        if covered := column_spec.get("coordinates"):
            return SamplingPrior(layers, self._section, column, tuple(map(columns.standardize_name, covered)))
        excluded = (column, self._weights)
        parameters = [name for name in columns.spellings if name not in excluded and not is_bookkeeping(name)]
        coordinates = tuple(dict.fromkeys([*columns.unframed, *parameters]))
        return SamplingPrior(layers, self._section, column, coordinates)

    def get_bounds(self, name: str) -> tuple[float, float]:
        from_file = self.file_first.get_bounds(name) if self.file_first else None
        return from_file or self.main.get_bounds(name) or (-np.inf, np.inf)

    def is_any_usable(self, use: Callable[[SamplingPrior], object]) -> bool:
        for prior in filter(None, (self.file_first, self.main)):
            try:
                use(prior)
            except UnmeasuredParameterError:
                return False
            except UserError:
                continue
            return True
        return False

    def collect_terms(self, get_terms: Callable[[SamplingPrior], list[Term]]) -> list[Term]:
        """The terms of every usable prior, since `resolve` evaluates both."""
        terms = []
        for prior in filter(None, (self.file_first, self.main)):
            with contextlib.suppress(UserError):
                terms += get_terms(prior)
        return terms

    def resolve(self, convert: Convert, coordinates: Sequence[str]) -> ConvertedTable:
        """The table under the prior that applies, after comparing the two priors on the samples."""
        if self.file_first is None:
            return convert(self.main, coordinates)
        try:
            from_file = convert(self.file_first, coordinates)
        except UnmeasuredParameterError:
            raise
        except UserError as error:
            stated = convert(self.main, coordinates)
            if self._has_preset:
                self._check_preset_against_file(convert, error)
            return stated
        try:
            stated = convert(self.main, coordinates)
        except UserError:
            if self._precedence == "file":
                return from_file
            raise
        if _are_priors_equivalent(from_file.table, stated.table):
            return stated if self.file_first.column else _mark_unnormalized_terms(stated, from_file)
        if self._precedence == "file":
            note = f"that is the file's prior; {self._section} applies to other files"
            return from_file._replace(description=[*from_file.description, note])
        raise self._make_conflict_error(from_file)

    def _check_preset_against_file(self, convert: Convert, error: UserError) -> None:
        """The file's prior raised `error`. A preset replaces only a column that agrees with it."""
        assert self.file_first is not None
        if self._precedence == "file":
            raise error
        if not self.file_first.column:
            raise UserError(
                f"a preset does not replace the prior that the file states, unless {self._section} has "
                f"override = true, which is right only if the file is wrong. With the file's prior, {error}"
            )
        shared = [name for name in self.file_first.column_coordinates if get_block(name) in PRESET_BLOCKS]
        try:
            from_file, stated = (convert(prior, shared) for prior in (self.file_first, self.main))
        except UserError:
            return  # the column does not determine the prior of the preset's parameters
        if not _are_priors_equivalent(from_file.table, stated.table):
            raise self._make_conflict_error(from_file)

    def _make_conflict_error(self, from_file: ConvertedTable) -> UserError:
        return UserError(
            f"it records the {from_file.description[0]}. That differs from {self._section}. Add "
            "override = true there if the file is wrong, or override = false if it is right."
        )


def _mark_unnormalized_terms(stated: ConvertedTable, from_file: ConvertedTable) -> ConvertedTable:
    """Two priors of one shape may differ in range, and the config's is then not the normalised one."""
    file_texts = {term.text for term in from_file.terms}
    terms = [
        replace(term, normalized=False)
        if (term.prior or term.assumed_ranges) and term.text not in file_texts
        else term
        for term in stated.terms
    ]
    return stated._replace(terms=terms)


def _are_priors_equivalent(first: SampleTable, second: SampleTable) -> bool:
    deviations = subtract_event_means(first.log_prior - second.log_prior, first.offsets)
    variances = np.add.reduceat(deviations**2, first.offsets[:-1]) / first.counts
    return bool(np.sqrt(variances.max()) <= MAX_LOG_RATIO_STD)
