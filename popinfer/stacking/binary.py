"""An event's masses, distance and tidal deformabilities, with its sampling prior divided out."""

import functools
from dataclasses import dataclass

import numpy as np

from popinfer.physics import binary
from popinfer.stacking.events import Event
from popinfer.stacking.masses import SOURCE_MASSES
from popinfer.stacking.redshifts import reference_distance_density
from popinfer.stacking.tidal_samples import compute_tidal_jacobian, find_tidal_parameter
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

NO_DISTANCE = -100.0
"""The ln(distance) of samples whose masses are already in the source frame."""
DISTANCE = "luminosity_distance"
DETECTOR_MASSES = ("mass_1", "mass_2")
DETECTOR_COLUMNS = (*DETECTOR_MASSES, DISTANCE)
MIN_BLACK_HOLE_MASS = 3.0  # M☉


@dataclass
class BinarySamples:
    """Samples weighted to a prior that is flat in the masses and, without an `event.eos_prior`, in Λ."""

    log_params: Array
    """ln m1, ln m2 and ln(distance), (3, n)."""
    weights: Array
    lambda_tilde: Array
    lambda_diff: Array | None
    """Λ2 − Λ1, if Λ1 and Λ2 were sampled independently."""
    black_hole: bool
    """Whether body 1 is a black hole."""
    has_distance_prior: bool
    """Whether the sampling prior on distance is known, and so replaced by `reference_distance_density`."""
    digest: int
    bounds: dict[str, tuple[float, float]]
    """The bounds of the flat prior on the tidal parameters."""

    @property
    def tidal_coefficients(self) -> Array:
        return compute_tidal_coefficients(np.exp(self.log_params[:2]), self.black_hole)


def to_chirp_coordinates(log_params: Array) -> Array:
    """Convert ln m1, ln m2 and ln(distance) to ln(mass ratio), ln(chirp mass) and ln(distance)."""
    heavy, light, distance = log_params
    return np.array([light - heavy, 0.6 * (heavy + light) - 0.2 * np.logaddexp(heavy, light), distance])


def compute_tidal_coefficients(masses: Array | tuple[Array, Array], black_hole: bool = False) -> Array:
    """The coefficients of Λ1 and Λ2 in Λ̃, stacked on a new first axis."""
    unit_vectors = np.diag([1.0 - black_hole, 1.0])
    return np.array([binary.lambda_tilde(masses[0], masses[1], *lambdas) for lambdas in unit_vectors])


@functools.lru_cache(maxsize=64)  # bounded, since caching every event would double the samples' memory
def load_binary(event: Event) -> BinarySamples:
    catalog = event.catalog
    if event.has_redshift_prior:
        raise UserError(
            f"event {event.name!r} was sampled with a prior on redshift, which cannot be divided out again. "
            "Analyse it without that prior, and give the redshift under [[counterpart]]."
        )
    has_distance = catalog.has(DISTANCE) and catalog.has("mass_1")
    has_distance_prior = has_distance and catalog.has_prior(DETECTOR_COLUMNS)
    masses = DETECTOR_MASSES if has_distance and catalog.has_prior(DETECTOR_MASSES) else SOURCE_MASSES
    has_distance = has_distance and masses != SOURCE_MASSES
    if catalog.has("mass_1") and not catalog.has(SOURCE_MASSES[0]):
        raise UserError(
            f"event {event.name!r} has detector-frame masses but no {DISTANCE} or redshift, so its "
            f"source-frame masses are unknown. Add one of those columns, or {' and '.join(SOURCE_MASSES)}."
        )
    black_hole = _has_black_hole(event)
    tidal_names = ["lambda_2"] if black_hole else ["lambda_1", "lambda_2"]
    if not catalog.has("lambda_2") and catalog.has("lambda_tilde"):
        tidal_names = ["lambda_tilde"]
    flat_in = [*masses, DISTANCE] if has_distance_prior else masses
    extra_columns = [DISTANCE] if has_distance else []
    parameter = None if event.eos_prior else find_tidal_parameter(catalog, event.source_parameters)
    parameter = None if [parameter] == tidal_names else parameter
    if event.eos_prior:
        samples = event.get_eos_samples([*extra_columns, *tidal_names], flat_in)
    elif parameter:
        samples = event.samples([*extra_columns, *tidal_names, *SOURCE_MASSES], [*flat_in, parameter])
    else:
        samples = event.samples(extra_columns, [*flat_in, *tidal_names])
    columns, weights = samples
    log_params = np.full((3, len(weights)), NO_DISTANCE)
    log_params[:2] = np.log([columns[name] for name in masses])
    if has_distance:
        log_params[2] = np.log(columns[DISTANCE])
    if has_distance_prior:
        weights = weights * reference_distance_density(columns[DISTANCE]) / columns[DISTANCE]
    if tidal_names == ["lambda_tilde"]:
        tilde, diff = columns["lambda_tilde"], None
    else:
        lambdas = np.array([columns.get("lambda_1", np.zeros(len(weights))), columns["lambda_2"]])
        swap = log_params[0] < log_params[1]
        log_params[:2, swap], lambdas[:, swap] = log_params[1::-1, swap], lambdas[::-1, swap]
        tilde = (compute_tidal_coefficients(np.exp(log_params[:2]), black_hole) * lambdas).sum(axis=0)
        diff = None if black_hole or event.eos_prior or parameter else lambdas[1] - lambdas[0]
    if not np.ptp(tilde):
        raise UserError(
            f"event {event.name!r} has {tidal_names[-1]} = {tilde[0]:g} in every sample, so it was analysed "
            "without tides. Give samples from a waveform with tides, or leave it out."
        )
    bounds = {}
    if parameter:
        both_frames = np.vstack([log_params[:2], np.log([columns[name] for name in SOURCE_MASSES])])
        weights *= compute_tidal_jacobian(event.name, parameter, columns[parameter], tilde, both_frames)
        # The source model's cuts are not recorded, so the prior is only known to cover the samples' range.
        margin = np.ptp(tilde) / len(tilde)
        bounds["lambda_tilde"] = max(tilde.min() - margin, 0.0), tilde.max() + margin
    elif not event.eos_prior:
        bounds = {name: _get_prior_bounds(event, name, columns[name]) for name in tidal_names}
    if diff is not None:
        bounds |= {name: catalog.bounds(name) for name in ("lambda_tilde", "delta_lambda_tilde")}
    weights, digest = weights / weights.sum(), samples.digest
    return BinarySamples(log_params, weights, tilde, diff, black_hole, has_distance_prior, digest, bounds)


def _has_black_hole(event: Event) -> bool:
    """Whether Λ1 is 0 in every sample or, with no lambda_1 column, body 1 is too heavy for a neutron star."""
    catalog = event.catalog
    if catalog.has("lambda_1"):
        return not catalog.samples(["lambda_1"]).columns["lambda_1"].any()
    heavy = catalog.samples(SOURCE_MASSES[:1]).columns[SOURCE_MASSES[0]]
    return bool(np.median(heavy) > MIN_BLACK_HOLE_MASS)


def _get_prior_bounds(event: Event, name: str, values: Array) -> tuple[float, float]:
    """Without a stated upper bound, the prior is only known to cover the samples' range."""
    low, high = event.catalog.bounds(name)
    return low, high if np.isfinite(high) else float(values.max() * (1 + 1 / len(values)))
