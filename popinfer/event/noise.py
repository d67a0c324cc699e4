"""Noise curves: named ones, a user's files, or an estimate from the strain."""

import functools
import importlib.util
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import field_validator, model_validator

from popinfer.plugin.options import InputFile
from popinfer.tables import TableOptions, get_numbers, normalize_name, read_table, resolve_columns, split_unit
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError, make_unknown_name_error

ESTIMATE = "estimate"
# Files in bilby's package, read directly because importing bilby takes seconds.
CURVES = {
    "aplus": "Aplus_asd.txt",
    "ligo-o4": "aLIGO_O4_high_asd.txt",
    "ligo-design": "aLIGO_ZERO_DET_high_P_psd.txt",
    "virgo-design": "AdV_psd.txt",
    "kagra-design": "KAGRA_design_psd.txt",
    "cosmic-explorer": "CE_psd.txt",
    "einstein-telescope": "ET_D_psd.txt",
}
MAX_BYTES = 300_000_000
# The minimum of any detector's ASD is far above this value, and that of its PSD far below.
_ASD_PSD_THRESHOLD = 1e-33
MIN_CURVE_END = 1000.0  # Hz; a curve that ends lower does not set the default band
USABLE_FRACTION = 0.8  # of an estimated curve's last frequency; anti-aliasing filters distort it above
_COLUMN_PATTERNS = {
    "frequency": r"f|freqs?|frequency|frequencies|hz",
    "asd": r"(\w+_)?asd(_\w+)?|amplitude(_spectral_density)?|sqrt_?psd|sqrt_?s_?[nh]",
    "psd": r"(\w+_)?psd(_\w+|\(f\))?|power(_spectral_density)?|s_?[nh]",
    "value": r"value|strain|noise|strain_noise|sensitivity|total",
}
_OTHER_KIND = {"asd": "psd", "psd": "asd"}
_ROOT_HERTZ = re.compile(r"(?i)sqrt|√|r(oo)?t|1/2|\.5|½")


class NoiseCurve(TableOptions):
    """One detector's noise. A name alone is short for `{ curve = NAME }`."""

    curve: str | None = None
    """aplus, ligo-o4, ligo-design, virgo-design, kagra-design, cosmic-explorer or einstein-telescope.

    For recorded strain, `estimate` computes the PSD from off-source data.
    """
    asd: InputFile | None = None
    """A text file of frequency (Hz) and amplitude spectral density."""
    psd: InputFile | None = None
    """A text file of frequency (Hz) and power spectral density."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, table: Any) -> Any:
        return {"curve": table} if isinstance(table, str) else table

    @field_validator("curve")
    @classmethod
    def _normalize_curve_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        normalized = re.sub("[ _]", "-", name.strip().casefold()).replace("+", "plus")
        if normalized not in (*CURVES, ESTIMATE):
            hint = 'For a file write { asd = "FILE" } or { psd = "FILE" }.'
            raise UserError(f"{make_unknown_name_error('noise curve', name, [*CURVES, ESTIMATE])} {hint}")
        return normalized

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if sum(value is not None for value in (self.curve, self.asd, self.psd)) != 1:
            raise UserError('give one of a named curve, { asd = "FILE" } or { psd = "FILE" }.')
        return self

    def __str__(self) -> str:
        return str(self.curve or self.asd or self.psd)

    @property
    def is_estimated(self) -> bool:
        return self.curve == ESTIMATE

    @functools.cached_property
    def table(self) -> tuple[Array, Array]:
        """Frequencies, and the PSD at each."""
        if self.is_estimated:
            raise UserError("a noise curve can be estimated only from recorded strain. Name a curve or file.")
        if self.curve:
            bilby = importlib.util.find_spec("bilby")
            assert bilby and bilby.origin
            name = CURVES[self.curve]
            frequencies, values = np.loadtxt(Path(bilby.origin).parent / "gw/detector/noise_curves" / name).T
            return frequencies, values**2 if "_asd" in name else values
        return _read_curve(Path(str(self)), "asd" if self.asd else "psd", self)

    def compute_psd(self, frequencies: Array) -> Array:
        """The PSD, interpolated linearly; infinite beyond the curve's ends."""
        return np.interp(frequencies, *self.table, left=np.inf, right=np.inf)

    def limit_band(self, high: float) -> float:
        """`high`, or the highest usable frequency if the curve ends below it."""
        if self.is_estimated or not MIN_CURVE_END <= (last := self.table[0][-1]) < high * 0.998:
            return high
        return float(np.floor(USABLE_FRACTION * last))

    def check_band(self, low: float, high: float) -> None:
        first, last = self.table[0][[0, -1]]
        # A curve whose Nyquist frequency is `high` may end one frequency bin below it.
        if first > low * 1.001 or last < high * 0.998:
            raise UserError(
                f"the noise curve {self} covers {first:g} to {last:g} Hz, which misses the band of "
                f"{low:g} to {high:g} Hz. Give one that covers it, or narrow the band with "
                "minimum_frequency and maximum_frequency under [source]."
            )


def _read_curve(path: Path, kind: str, options: TableOptions) -> tuple[Array, Array]:
    frequencies, values = _read_spectrum(path, kind, options)
    # Estimated curves are often zero or NaN at 0 Hz and outside their filters' passband.
    (usable,) = np.nonzero((values > 0) & np.isfinite(values))
    if len(usable) < 2 or len(usable) <= usable[-1] - usable[0]:
        invalid = np.setdiff1d(np.arange(usable.min(initial=len(values)), len(values)), usable)
        location = f" at {frequencies[invalid[0]]:g} Hz" if len(invalid) else ""
        raise UserError(f"the noise curve {path} is zero, negative or not finite{location}. Correct it.")
    frequencies, values = frequencies[usable], values[usable]
    minimum, is_asd = values.min(), kind == "asd"
    if (minimum > _ASD_PSD_THRESHOLD) != is_asd:
        declared, actual = ("an ASD", "a PSD") if is_asd else ("a PSD", "an ASD")
        raise UserError(
            f"{path} is given as {declared}, but its lowest value, {minimum:.1e}, is that of {actual}. "
            f"Write {{ {_OTHER_KIND[kind]} = ... }}."
        )
    if minimum > 1e-15:
        raise UserError(f"{path} is not strain noise: its lowest value is {minimum:.1e}, not near 1e-23.")
    return frequencies, values**2 if is_asd else values


def _read_spectrum(path: Path, kind: str, options: TableOptions) -> tuple[Array, Array]:
    """The frequencies, in ascending order, and the values of the column `kind`, which is asd or psd."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a noise curve. Downsample it.")
    table = read_table(path, options.columns, identify=_identify_column)
    if list(table.columns) == [0, 1]:
        labels = {"frequency": 0, kind: 1}
    else:
        labels = _resolve_labels(table.columns, path, kind, options)
    unit = table.attrs["units"].get(labels[kind], "")
    if "hz" in unit.casefold() and bool(_ROOT_HERTZ.search(unit)) != (kind == "asd"):
        raise UserError(
            f"{path} is given as {kind}, but its header states the unit {unit!r}. "
            f"Write {{ {_OTHER_KIND[kind]} = ... }}, or correct the header."
        )
    frequencies = get_numbers(table, labels["frequency"], "Hz")
    if np.isinf(frequencies).any():
        raise UserError(
            f"{path}: line {table.index[np.isinf(frequencies)][0]}: the frequency is infinite. Correct it."
        )
    order = np.argsort(frequencies)
    return frequencies[order], get_numbers(table, labels[kind], allow_nan=True)[order]


def _identify_column(label: str) -> str | None:
    name = normalize_name(split_unit(label)[0])
    return next((key for key, pattern in _COLUMN_PATTERNS.items() if re.fullmatch(pattern, name)), None)


def _resolve_labels(columns: Iterable[Any], path: Path, kind: str, options: TableOptions) -> dict[str, Any]:
    """The file's labels for `frequency` and `kind`."""
    try:
        resolved = resolve_columns(columns, _identify_column, options, "[detectors]", ("frequency", kind))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if _OTHER_KIND[kind] in resolved.values() and kind not in resolved.values():
        raise UserError(
            f"{path} is given as {kind}, but its header says {_OTHER_KIND[kind].upper()}. "
            f"Write {{ {_OTHER_KIND[kind]} = ... }}, or correct the header."
        )
    labels = {}
    for name, accepted in (("frequency", ("frequency",)), (kind, (kind, "value"))):
        matches = [label for label, standard in resolved.items() if standard in accepted]
        if len(matches) != 1:
            raise UserError(
                f"{path} needs one column of {name}, and has {len(matches)}: its columns are "
                f"{', '.join(resolved)}. Choose it with rename or ignore_columns, beside {kind}."
            )
        labels[name] = matches[0]
    return labels
