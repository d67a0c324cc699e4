"""The [catalog] config table."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field, field_serializer

from popinfer.catalog.coordinates import Cosmology
from popinfer.catalog.event_set import EventSet, InputSettings
from popinfer.catalog.events import Catalog
from popinfer.catalog.inputs.files import ReaderSelector, read_file
from popinfer.catalog.inputs.in_memory import (
    compute_fingerprint,
    events_to_samples,
    is_table,
    table_to_samples,
)
from popinfer.catalog.inputs.origin import SampleInput, attribute_errors_to
from popinfer.catalog.inputs.resolution import ColumnRules
from popinfer.catalog.prior.config import Names, PriorConfig
from popinfer.catalog.prior.precedence import choose_precedence
from popinfer.catalog.reader import Frame, Samples
from popinfer.plugin.options import InputFiles
from popinfer.tables import TableOptions
from popinfer.utils.errors import UserError, make_unknown_name_error


class FileGroup(TableOptions):
    """Files that share a frame and a sampling prior."""

    files: InputFiles = Field(default_factory=list)
    """Files of posterior samples: names, globs or data:NAME."""
    format: str | None = None
    """The name of the reader plugin. By default it is detected from the file's content."""
    label: Names = Field(default_factory=list)
    """The analysis to read from a file with several: a name, a pattern, or a list in order of preference."""
    names: Names = Field(default_factory=list)
    """One event name per file. By default the name is taken from the file name."""
    frame: Frame | None = None
    """The frame of mass_1, mass_2, chirp_mass and total_mass, if a file does not record it."""
    prior: PriorConfig = Field(default_factory=PriorConfig)
    """The sampling prior, for files that do not record one."""
    weights: str | bool = True
    """The column of sample weights. By default a column such as weight or log_weight; false uses none."""
    cosmology: Cosmology = Field(default_factory=Cosmology)
    """The cosmology that converts between distance and redshift in files that have only one of them."""

    def load_event_sets(
        self, section: str, parameters: Sequence[str], in_memory: Sequence[Samples] = ()
    ) -> list[EventSet]:
        rules = ColumnRules(self, section, parameters, self.prior.statement, self.weights)
        with attribute_errors_to("samples"):
            # Only a popinfer result has a frame here, and its columns need not be recognised.
            inputs = [
                SampleInput(rules.apply(samples, is_generic=not samples.frame)) for samples in in_memory
            ]
        if not all(each.samples.names for each in inputs):
            raise UserError("samples needs a column or dimension called event, or to be a dict by event.")
        inputs += self._read_files(rules)
        precedence = choose_precedence((each.samples for each in inputs), self.prior)
        prior = self.prior.statement
        settings = InputSettings(self.frame, prior, self.weights, self.cosmology, section, precedence)
        event_sets = [EventSet(each, settings) for each in inputs]
        self.prior.check_names(name for each in event_sets for name in each.columns.spellings)
        return event_sets

    def _read_files(self, rules: ColumnRules) -> Iterator[SampleInput]:
        if self.names and len(self.names) != len(self.files):
            raise UserError(
                f"there are {len(self.names)} names for {len(self.files)} files. Give one for each."
            )
        readers = ReaderSelector(self.format)
        for index, path in enumerate(self.files):
            reader = readers.choose(path)
            parts = read_file(reader, path, self.label, has_prior=bool(self.prior.statement), rules=rules)
            if "total_generated" in parts[0].attributes:
                raise UserError(f"{path} holds injections, not an event. Move it to [selection].")
            if self.names:
                if len(parts) > 1 or len(parts[0].names) > 1:
                    raise UserError(f"{path} holds several events, which keep their names. Remove names.")
                parts = [replace(parts[0], names=[self.names[index]])]
            yield from (SampleInput(samples, str(path), reader.plugin) for samples in parts)


class CatalogConfig(FileGroup):
    """The events' posterior samples."""

    group: list[FileGroup] = Field(default_factory=list)
    """More files, as [[catalog.group]] tables. Each group sets its frame, prior and other keys separately."""
    samples: Any = None
    """From Python: a dict or list of DataFrames, Datasets or dicts of arrays; or one with an event column."""
    events: Names = Field(default_factory=list)
    """Use only the events with these names or patterns."""
    exclude: Names = Field(default_factory=list)
    """Exclude the events with these names or patterns."""
    allow_copies: bool = False
    """Accept duplicate events (the same samples, or two names of one event). Intended for tests."""

    @field_serializer("samples")
    def _serialize_samples(self, samples: Any) -> str | None:
        return compute_fingerprint(self._convert_samples())

    def _convert_samples(self) -> list[Samples]:
        table = self.samples
        if table is None:
            return []
        if isinstance(table, list | tuple):
            return events_to_samples({f"event_{index}": event for index, event in enumerate(table)})
        if isinstance(table, dict) and all(map(is_table, table.values())):
            return events_to_samples(table)
        return [table_to_samples(table, group=False)]

    def load(self, parameters: Sequence[str] = ()) -> Catalog:
        """`parameters` are the columns that the run's models use, which count as recognised."""
        unused_keys = [key for key in FileGroup.model_fields if key in self.model_fields_set - {"files"}]
        if unused_keys and self.group and not self.files and self.samples is None:
            raise UserError(
                f"[catalog] {unused_keys[0]} applies to no files there. Move it to each [[catalog.group]]."
            )
        event_sets = self.load_event_sets("catalog", parameters, self._convert_samples())
        for group in self.group:
            event_sets += group.load_event_sets("catalog.group", parameters)
        return Catalog(_filter_events(event_sets, self.events, self.exclude), self.allow_copies)


def _filter_events(
    event_sets: Sequence[EventSet], events: Sequence[str], exclude: Sequence[str]
) -> list[EventSet]:
    names = dict.fromkeys(name for each in event_sets for name in each.names)

    def match_names(patterns: Sequence[str]) -> set[str]:
        matched = set()
        for pattern in patterns:
            if not (matches := [pattern] if pattern in names else fnmatch.filter(names, pattern)):
                raise make_unknown_name_error("event", pattern, list(names)[:2000])
            matched.update(matches)
        return matched

    selected = (match_names(events) if events else names.keys()) - match_names(exclude)
    if names and not selected:
        raise UserError("every event is excluded. Change events or exclude under [catalog].")
    subsets = []
    for each in event_sets:
        if indices := [index for index, name in enumerate(each.names) if name in selected]:
            subsets.append(each if len(indices) == len(each.names) else each.select_events(indices))
    return subsets
