"""The LVK's injection sets: the O3 layout, with a group of columns, and the O4 layout, with one table."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popinfer import Array, Columns, Reader, Samples, UserError
from popinfer.catalog import PARAMETERS, canonicalize_name
from popinfer_formats.parsing import hdf5

SECONDS_PER_YEAR = 365.25 * 86400
type _Derivation = tuple[list[str], Callable[..., Array]]
_TIME_ATTRIBUTES = ("analysis_time_s", "total_analysis_time", "analysis_time")
_DENSITY_PREFIX = "lnpdraw_"
_WEIGHT_COLUMNS = ("mixture_weight", "weights")
_SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net"
_SNR_COLUMNS = ("observed_phase_maximized_snr_net", "observed_snr_net", "optimal_snr_net")
_COORDINATE = re.compile(
    r"mass_?[12]_source|redshift|z|spin[12](?:[xyz]|_magnitude|_polar_angle|_azimuthal_angle)"
)


def _find_injection_table(file: Any) -> Any:
    fields = hdf5.get_field_names(events := file.get("events"))
    if "mass1_source" in fields or "mass_1_source" in fields:
        return events if "total_generated" in file.attrs or _filter_by_word("lnpdraw", fields) else None
    group = file.get("injections")
    return group if hdf5.is_group(group) and "mass1_source" in group else None


def _parse_coordinates(density: str) -> list[str]:
    """The coordinates that a lnpdraw column's name lists; empty if it lists an unsupported one."""
    listed = density.removeprefix(_DENSITY_PREFIX).partition("_GIVEN_")[0]
    coordinates = _COORDINATE.findall(listed)
    return coordinates if "_".join(coordinates) == listed else []


def _find_draw_density(columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns whose product is the draw density, and its coordinates."""
    if "sampling_pdf" in columns:
        spins = [f"spin{i}{axis}" for i in "12" for axis in "xyz" if f"spin{i}{axis}" in columns]
        return ["sampling_pdf"], ["mass1_source", "mass2_source", "redshift", *spins]
    factors: list[str] = []
    coordinates: list[str] = []
    # A joint density is preferred to its factors.
    for name in sorted(
        (n for n in columns if n.startswith(_DENSITY_PREFIX)), key=lambda n: -len(_parse_coordinates(n))
    ):
        covered = [canonicalize_name(coordinate) for coordinate in _parse_coordinates(name)]
        if covered and set(covered).isdisjoint(coordinates):
            factors.append(name)
            coordinates += covered
    if not {"mass_1_source", "mass_2_source", "redshift"} <= set(coordinates):
        raise UserError(
            "it does not give the draw density of masses and redshift, as sampling_pdf or in "
            "lnpdraw columns. Use the release's original file."
        )
    return factors, coordinates


class LvkInjections(Reader):
    """Injections with their draw density, mixture weights and search results.

    `far` is the lowest false-alarm rate of any search, per year. In a set that includes O1 and O2, which
    were not searched, `snr` is given for those runs only.
    """

    def recognises(self, path: Path) -> bool:
        if {"events", "injections"}.isdisjoint(hdf5.list_root(path).members):
            return False
        with hdf5.open_file(path) as file:
            return _find_injection_table(file) is not None

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        with hdf5.open_file(path) as file:
            table = _find_injection_table(file)
            stored = hdf5.make_samples(path, [hdf5.inspect_table(table)], frame="detector")
            metadata = {**file.attrs, **table.attrs}
            is_unsearched = np.array(False)
            if hdf5.is_group(table) and "name" in table:
                runs = np.char.lower(hdf5.read_dataset(path, table["name"]).astype(bytes))
                is_unsearched = np.isin(runs, [b"o1", b"o2"])
        columns = stored.columns
        factors, coordinates = _find_draw_density(columns)
        to_log_density = np.log if "sampling_pdf" in factors else _add_columns
        derived: dict[str, _Derivation] = {"ln_prior": (factors, to_log_density)}
        if ifars := _filter_by_word("ifar", columns):
            derived["far"] = ifars, _compute_min_far_from_ifars
        elif fars := _filter_by_word("far", columns):
            derived["far"] = fars, _compute_min_far
        if _SEMIANALYTIC_SNR in columns:
            derived["snr"] = [_SEMIANALYTIC_SNR], _add_columns
        elif is_unsearched.any():
            derived["snr"] = ["optimal_snr_net"], lambda snr: np.where(is_unsearched, snr, 0.0)
        elif snrs := [name for name in _SNR_COLUMNS if name in columns]:
            derived["snr"] = snrs[:1], _add_columns
        if not derived.keys() & {"far", "snr"}:
            raise UserError("it has no FAR or SNR column that shows which injections were found.")
        if weights := [name for name in _WEIGHT_COLUMNS if name in columns]:
            derived["weight"] = weights[:1], _add_columns

        def load(names: Sequence[str]) -> Columns:
            selected = {name: derived.get(name, ([name], _add_columns)) for name in names}
            loaded = stored.load(list({name for inputs, _ in selected.values() for name in inputs}))
            with np.errstate(divide="ignore", invalid="ignore"):
                return {
                    name: compute(*(loaded[n] for n in inputs))
                    for name, (inputs, compute) in selected.items()
                }

        uses_snr = "far" not in derived or _SEMIANALYTIC_SNR in columns or is_unsearched.any()
        seconds = next((np.asarray(metadata[key]).item() for key in _TIME_ATTRIBUTES if key in metadata), 0)
        attributes = {
            "total_generated": np.asarray(metadata.get("total_generated")).item(),
            "analysis_time": seconds / SECONDS_PER_YEAR or None,
            "far_threshold": 1.0 if "far" in derived else None,
            "snr_threshold": 10.0 if uses_snr else None,
        }
        available = [*(name for name in columns if canonicalize_name(name) in PARAMETERS), *derived]
        prior = {"column": "ln_prior", "coordinates": coordinates}
        return [replace(stored, columns=available, load=load, prior=prior, attributes=attributes)]


def _filter_by_word(word: str, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if word in name.lower().split("_")]


def _compute_min_far(*rates: Array) -> Array:
    # NaN or a negative value marks an injection that a search missed.
    return functools.reduce(np.minimum, (np.where(rate >= 0, rate, np.inf) for rate in rates))


def _compute_min_far_from_ifars(*inverse_rates: Array) -> Array:
    return _compute_min_far(1 / functools.reduce(np.fmax, inverse_rates))


def _add_columns(first: Array, *others: Array) -> Array:
    return sum(others, first)
