"""The [selection] config table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, field_serializer, model_validator

from popinfer.catalog.coordinates import Cosmology
from popinfer.catalog.detection import select_found
from popinfer.catalog.event_set import EventSet, InputSettings
from popinfer.catalog.injections import Injections
from popinfer.catalog.inputs.files import ReaderSelector, read_file
from popinfer.catalog.inputs.in_memory import compute_fingerprint, table_to_samples
from popinfer.catalog.inputs.origin import SampleInput, attribute_errors_to
from popinfer.catalog.inputs.resolution import ColumnRules
from popinfer.catalog.names import canonicalize_name
from popinfer.catalog.prior.config import PriorConfig
from popinfer.catalog.reader import Frame, Samples
from popinfer.plugin.options import InputFile
from popinfer.tables import TableOptions
from popinfer.utils.errors import UserError

MAX_YEARS = 1000.0


class SelectionConfig(TableOptions):
    """Selection effects, from found injections."""

    injections: InputFile | None = None
    """An injection file of the LVK's O3 or O4 layout, or a table or HDF5 file of found injections."""
    samples: Any = None
    """From Python, in place of a file: a DataFrame, a Dataset or a dict of arrays."""
    frame: Frame | None = None
    """The frame of mass_1, mass_2, chirp_mass and total_mass, if the file does not record it."""
    prior: PriorConfig = Field(default_factory=PriorConfig)
    """The normalised density that the injections were drawn from, if the file does not record it."""
    far_threshold: float | None = Field(None, gt=0)
    """An injection is found if any search gives a false-alarm rate below this, per year. For LVK files, 1."""
    snr_threshold: float | None = Field(None, ge=0)
    """An injection is also found if its network SNR exceeds this. For the LVK's O1 and O2 injections, which
    were not searched, 10."""
    total_generated: float | None = Field(None, gt=0)
    """The number of injections generated, found or not, if the file does not record it."""
    analysis_time: float | None = Field(None, gt=0)
    """The observing time in years, if the file does not record it. Only the merger rate needs it."""
    cosmology: Cosmology = Field(default_factory=Cosmology)
    """The cosmology that converts between distance and redshift in a file that has only one of them."""
    ignore: bool = False
    """Fit masses or redshifts without selection effects, so that the result describes the detected
    population. No other key may be set with it."""

    @model_validator(mode="after")
    def _check_ignore_is_exclusive(self) -> Self:
        keys = self.ignore and self.model_dump(exclude_defaults=True, exclude_none=True, exclude={"ignore"})
        if keys:
            raise UserError(f"ignore = true contradicts {', '.join(keys)}. Remove one or the other.")
        return self

    @field_serializer("samples")
    def _serialize_samples(self, samples: Any) -> str | None:
        return None if samples is None else compute_fingerprint([table_to_samples(samples)])

    def load(self, parameters: Sequence[str] = ()) -> Injections:
        """`parameters` are the columns that the run's models use, which count as recognised."""
        if (self.injections is None) == (self.samples is None):
            raise UserError(
                '[selection] needs one set of injections: injections = "FILE". To fit the detected '
                "population without selection effects, write ignore = true."
            )
        origin = str(self.injections or "[selection] samples")
        rules = ColumnRules(self, "selection", parameters, self.prior.statement)
        if self.injections is None:
            with attribute_errors_to(origin):
                parts, format = [rules.apply(table_to_samples(self.samples, group=False))], "in memory"
        else:
            reader = ReaderSelector().choose(self.injections)
            parts, format = read_file(reader, self.injections, rules=rules), reader.plugin
        with attribute_errors_to(origin):
            if len(parts) > 1 or len(parts[0].names) > 1:
                raise UserError(
                    "it holds several events, not injections. Move it to [catalog]; or, if its event "
                    "column only labels the injections, add that to ignore_columns."
                )
            total = self.total_generated or _read_total(parts[0], "total_generated")
            if total is None:
                raise UserError(
                    "it lacks total_generated, the number of injections generated, found or not. "
                    "Add it to the file, or under [selection]."
                )
            years = self.analysis_time or _read_total(parts[0], "analysis_time")
            if years is not None and not 0 < years < MAX_YEARS:
                raise UserError(f"its analysis_time, {years:g}, is not in years. Give it under [selection].")
            samples, cut = select_found(
                replace(parts[0], names=["injections"]), self.far_threshold, self.snr_threshold
            )
        settings = InputSettings(
            self.frame, self.prior.statement, cosmology=self.cosmology, section="selection"
        )
        event_set = EventSet(SampleInput(samples, origin, format), settings)
        self.prior.check_names(event_set.columns.spellings)
        return Injections(event_set, total, years, cut)


def _read_total(samples: Samples, key: str) -> float | None:
    """The attribute `key`; or, since a text table has no attributes, a constant column of that name."""
    value = samples.attributes.get(key)
    column = next((name for name in samples.columns if canonicalize_name(name) == key), None)
    if value is None and column:
        values = np.unique(samples.load([column])[column])
        if len(values) != 1:
            raise UserError(f"its {key} differs from row to row. Give one value under [selection].")
        value = values[0]
    return None if value is None else float(value)
