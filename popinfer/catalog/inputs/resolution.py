"""Account for every column of a table: rename it, convert its unit, group by it, or reject it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from popinfer.catalog.inputs.event_column import group_by_event
from popinfer.catalog.names import (
    EVENT_COLUMNS,
    LABEL_COLUMNS,
    PARAMETERS,
    PRIOR_COLUMNS,
    WEIGHT_COLUMNS,
    canonicalize_name,
    get_unit,
    identify_column,
    to_natural_log,
)
from popinfer.catalog.reader import Samples
from popinfer.catalog.unused_columns import is_search_result, is_unused_parameter
from popinfer.tables import TableOptions, get_unit_factor, resolve_columns, split_unit
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError

_EVENT_CHOICES = ("event", "weight", "log_weight", "prior", "mass_1_source", "a_1")
_INJECTION_CHOICES = ("far", "ifar", "snr", "found", "weight", "prior", "mass_1_source", "a_1")
_PROPORTIONALITY_RTOL = 1e-3  # between two columns of weights or of densities


@dataclass(frozen=True)
class ColumnRules:
    """The keys of the config table `section` that apply to its files' columns."""

    options: TableOptions = field(default_factory=TableOptions)
    section: str = "catalog"
    parameters: Sequence[str] = ()
    """The columns that the run's models use."""
    prior: Mapping[str, object] = field(default_factory=dict)
    weights: str | bool = True
    strict: bool = True
    """If false, unrecognised columns are kept instead of raising `UserError`."""

    def apply(self, samples: Samples, is_generic: bool = True) -> Samples:
        """Only a generic table can have unrecognised columns: other formats define their columns."""
        if not samples.has_header and self.strict:
            self._check_recognised(range(len(samples.columns) + len(samples.text_columns)))
        samples = self._rename_and_convert(samples)
        is_text_table = samples.line_numbers is not None
        if not is_generic and not is_text_table:
            return samples
        samples, unresolved = self._group_by_event(samples)
        if self.strict and is_generic:
            self._check_rift_weights(samples)
            self._check_recognised([*samples.columns, *samples.text_columns], unresolved)
            self._check_redundant_columns(samples)
        # A text column that must be numeric is listed as numeric, so that using it gives a specific error.
        text = [name for name in samples.text_columns if self._must_be_numeric(canonicalize_name(name))]
        text_columns = [name for name in samples.text_columns if name not in text]
        return replace(samples, columns=[*samples.columns, *text], text_columns=text_columns)

    def _check_rift_weights(self, samples: Samples) -> None:
        """RIFT writes lnL, p and ps in both raw and resampled output, so the user must say which it is."""
        names = set(map(canonicalize_name, samples.columns))
        if names >= {"lnl", "p", "ps"}:
            raise UserError(
                "it has RIFT's columns lnL, p and ps. In raw RIFT output each row has the weight "
                "exp(lnL) * p / ps: for such a file, add a column log_weight = lnL + ln(p) - ln(ps). "
                f"Then, or if the rows were already resampled to equal weights, add under [{self.section}]:\n"
                f"  ignore_columns = {json.dumps([*self.options.ignore_columns, 'p', 'ps'])}"
            )

    def _get_stated_names(self) -> set[str]:
        coordinates = self.prior.get("coordinates")
        names = [*self.parameters, *self.prior, self.prior.get("column"), self.weights]
        names += coordinates if isinstance(coordinates, list) else []
        keywords = {"preset", "column", "coordinates"}
        return {canonicalize_name(name) for name in names if isinstance(name, str)} - keywords

    def _must_be_numeric(self, name: str) -> bool:
        is_used = name in (*PARAMETERS, *WEIGHT_COLUMNS, *PRIOR_COLUMNS, *self._get_stated_names())
        return is_used or bool(self.section == "selection" and is_search_result(name))

    def _check_recognised(self, labels: Sequence[str | int], unresolved: Sequence[str] = ()) -> None:
        def identify(label: str) -> str | None:
            is_unused = is_unused_parameter(canonicalize_name(split_unit(label)[0]))
            is_known = is_unused or identify_column(label) or self._must_be_numeric(canonicalize_name(label))
            return label if is_known and label not in unresolved else None

        choices = _INJECTION_CHOICES if self.section == "selection" else _EVENT_CHOICES
        section = "[[catalog.group]]" if self.section == "catalog.group" else f"[{self.section}]"
        original = {new: old for old, new in self.options.rename.items()}
        labels = [original.get(label, label) if isinstance(label, str) else label for label in labels]
        resolve_columns(labels, identify, self.options, section, choices)

    def _rename_and_convert(self, samples: Samples) -> Samples:
        """Apply `rename` and `ignore_columns`, and convert stated units."""
        labels: dict[str, str] = {}
        factors: dict[str, float] = {}
        for label in (*samples.columns, *samples.text_columns):
            if (renamed := self.options.apply_rename(label)) is None:
                continue
            name, unit = split_unit(renamed)
            if (
                get_unit(canonicalize_name(name)) is None
                or canonicalize_name(renamed) in self._get_stated_names()
            ):
                name = renamed
            unit = samples.units.get(label) or split_unit(label)[1] or unit
            if labels.setdefault(name, label) != label:
                raise UserError(
                    f"its columns {labels[name]!r} and {label!r} both mean {name}. "
                    f"Under [{self.section}], add one of them to ignore_columns."
                )
            expected = get_unit(canonicalize_name(name))
            if expected is not None and (factor := get_unit_factor(label, unit, expected)) != 1:
                factors[name] = factor
        if not factors and list(labels) == list(labels.values()) == [*samples.columns, *samples.text_columns]:
            return samples
        converted = [name for name in factors if canonicalize_name(name) in PARAMETERS]
        has_density = "column" in self.prior or any(canonicalize_name(n) in PRIOR_COLUMNS for n in labels)
        if converted and has_density and self.section == "selection":
            raise UserError(
                f"its column {labels[converted[0]]!r} is not in {get_unit(canonicalize_name(converted[0]))}, "
                "so the unit of its draw density is ambiguous. Convert that column and the density in the "
                "file."
            )

        def load(names: Sequence[str]) -> Columns:
            loaded = samples.load([labels[name] for name in names])
            return {n: loaded[labels[n]] * factors[n] if n in factors else loaded[labels[n]] for n in names}

        text = [name for name, label in labels.items() if label in samples.text_columns]
        columns = [name for name in labels if name not in text]
        return replace(samples, columns=columns, text_columns=text, load=load, units={})

    def _group_by_event(self, samples: Samples) -> tuple[Samples, list[str]]:
        """Divide the rows into events. Also return the label columns whose meaning is ambiguous."""
        stated = self._get_stated_names()
        names = [n for n in (*samples.text_columns, *samples.columns) if canonicalize_name(n) not in stated]
        events = [name for name in names if canonicalize_name(name) in EVENT_COLUMNS]
        events.sort(key=lambda name: EVENT_COLUMNS.index(canonicalize_name(name)))
        labels = [name for name in names if canonicalize_name(name) in LABEL_COLUMNS]
        unresolved = []
        if not events and self.section != "selection":
            # If the file already has several events, numbers that repeat across events are row numbers.
            for name in (n for n in labels if len(samples.names) < 2 or n in samples.text_columns):
                values = np.asarray(samples.load([name])[name])
                is_text = values.dtype.kind not in "fiub"
                distinct_count = len(set(values.tolist()))
                if is_text and distinct_count < len(values) and "run" not in canonicalize_name(name):
                    events.append(name)
                elif distinct_count > 1 and (is_text or distinct_count < len(values)):
                    unresolved.append(name)
        for name in events:
            samples = group_by_event(samples, name)
        resolved = [name for name in (*events, *labels) if events or name not in unresolved]
        columns = [name for name in samples.columns if name not in resolved]
        text_columns = [name for name in samples.text_columns if name not in resolved]
        return replace(samples, columns=columns, text_columns=text_columns), unresolved

    def _check_redundant_columns(self, samples: Samples) -> None:
        """Several columns of weights, or of densities, must agree unless the config names one."""
        roles = [(WEIGHT_COLUMNS, "weights")] if self.weights is True else []
        roles += [] if "column" in self.prior else [(PRIOR_COLUMNS, "densities")]
        for spellings, meaning in roles:
            names = [name for name in samples.columns if canonicalize_name(name) in spellings]
            loaded = samples.load(names) if len(names) > 1 else {}
            logs = [
                to_natural_log(canonicalize_name(name), np.asarray(loaded[name], float)) for name in loaded
            ]
            for name, other in zip(names[1:], logs[1:], strict=False):
                if not _are_proportional(logs[0], other, samples.counts):
                    raise UserError(
                        f"its columns {names[0]!r} and {name!r} both hold {meaning}, and differ. Under "
                        f"[{self.section}], add the one that should not be used to ignore_columns; if both "
                        "apply, give their product as one column."
                    )


def _are_proportional(first: Array, second: Array, counts: Sequence[int] | Array | None) -> bool:
    """Whether two columns of logarithms are the same in each event, once normalised."""
    edges = np.cumsum([] if counts is None else counts, dtype=int)[:-1]
    with np.errstate(invalid="ignore"):
        return all(
            np.allclose(np.exp(a - a.max()), np.exp(b - b.max()), rtol=_PROPORTIONALITY_RTOL, atol=1e-12)
            for a, b in zip(np.split(first, edges), np.split(second, edges), strict=True)
            if len(a)
        )
