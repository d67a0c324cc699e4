"""The sampling priors of the LVK's catalogues, up to a constant."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from popinfer.catalog.names import get_physical_range
from popinfer.catalog.prior.terms import Term, make_constant, make_prior_term
from popinfer.physics import cosmology
from popinfer.priors.distributions import Uniform
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError, make_unknown_name_error

_POSITIVE = (0.0, math.inf)
_RELEASE_COSMOLOGY = (67.9, 0.3065)


def _compute_source_frame_log_prior(distance: Array) -> Array:
    z = cosmology.distance_to_redshift(distance, *_RELEASE_COSMOLOGY)
    volume = cosmology.compute_volume_derivative(z, *_RELEASE_COSMOLOGY) / (4 * np.pi)
    return np.log(volume / (1 + z) / cosmology.compute_distance_derivative(z, *_RELEASE_COSMOLOGY))


_EUCLIDEAN = Term(
    "luminosity_distance ~ distance²", ("luminosity_distance",), lambda d: 2 * np.log(d), _POSITIVE
)
_COSMOLOGICAL = Term(
    "luminosity_distance ~ uniform in comoving volume and source-frame time",
    ("luminosity_distance",),
    _compute_source_frame_log_prior,
    _POSITIVE,
)
_TWO_FORM_RELEASES = ("GWTC-2.1", "GWTC-3")

DISTANCE_PRIORS: dict[str, Term | None] = {
    "GWTC-1": _EUCLIDEAN,
    "GWTC-2": _EUCLIDEAN,
    **dict.fromkeys(_TWO_FORM_RELEASES),
    **{f"{release}-nocosmo": _EUCLIDEAN for release in ("GWTC-2", *_TWO_FORM_RELEASES)},
    **{f"{release}-cosmo": _COSMOLOGICAL for release in ("GWTC-2", *_TWO_FORM_RELEASES)},
    "GWTC-4": _COSMOLOGICAL,
    "GWTC-4-cosmo": _COSMOLOGICAL,
}
"""The presets differ only in the distance prior. A preset with None can be used for all other parameters."""


def resolve_preset_name(name: str) -> str:
    for known in DISTANCE_PRIORS:
        if known.casefold() == name.casefold():
            return known
    if name.casefold() == "gwtc-4-nocosmo":
        raise UserError(
            "GWTC-4 has one form of samples, uniform in comoving volume and source-frame time, although its "
            'file names lack "cosmo". Write preset = "GWTC-4".'
        )
    raise make_unknown_name_error("preset", name, DISTANCE_PRIORS)


def make_isotropic_spin_priors(max_magnitude: float = 1.0) -> dict[str, Uniform]:
    ranges = {"a": (0.0, max_magnitude), "cos_tilt": (-1.0, 1.0), "phi": (0.0, 2 * math.pi)}
    return {f"{name}_{i}": Uniform(*bounds) for name, bounds in ranges.items() for i in (1, 2)}


def make_flat_term(name: str) -> Term:
    """A flat prior of unstated range. A spin's is taken to span the physical range."""
    if prior := make_isotropic_spin_priors().get(name):
        return replace(make_prior_term(name, prior), assumed_ranges=(name,))
    return Term(f"{name} ~ flat", (name,), make_constant(0.0), get_physical_range(name), normalized=False)


@functools.cache
def make_preset_terms(name: str) -> Sequence[Term]:
    flat = ("mass_1", "mass_2", "lambda_1", "lambda_2")
    distance = DISTANCE_PRIORS[resolve_preset_name(name)]
    return [
        *map(make_flat_term, (*flat, *make_isotropic_spin_priors())),
        *([replace(distance, normalized=False)] if distance else []),
    ]
