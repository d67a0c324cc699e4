"""d ln(distance) / dz, for the Jacobian between redshift and a measure of distance. H0 cancels in it."""

from collections.abc import Callable

import numpy as np

from popinfer.physics import cosmology
from popinfer.utils.arrays import Array

DISTANCE_MEASURES = {"luminosity_distance": (1, 0), "comoving_distance": (1, 1), "comoving_volume": (3, 1)}
"""Each is proportional to (luminosity_distance / (1 + z)**b)**a, and this gives (a, b)."""
FIT_DEGREE = 6
MIN_FIT_ROWS, MAX_FIT_ROWS = 30, 5000
MIN_DEVIATION = 5e-4  # standard deviation of ln(distance) about flat ΛCDM, below which Om0 is accepted
MAX_SCATTER = 5e-3  # of ln(distance) about the fit, above which redshift does not determine distance

type LogSlope = Callable[[Array], Array]


def make_log_slope(measure: str, Om0: float) -> LogSlope:
    """In flat ΛCDM."""
    power, redshift_power = DISTANCE_MEASURES[measure]

    def log_slope(z: Array) -> Array:
        slope = cosmology.compute_distance_derivative(z, Om0=Om0) / cosmology.luminosity_distance(z, Om0=Om0)
        return power * (slope - redshift_power / (1 + z))

    return log_slope


def fit_log_slope(measure: str, Om0: float, redshift: Array, distance: Array) -> LogSlope:
    """In the cosmology that relates the file's two columns, which need not be flat ΛCDM with `Om0`."""
    flat_slope = make_log_slope(measure, Om0)
    power, redshift_power = DISTANCE_MEASURES[measure]
    rows = slice(None, None, -(-len(redshift) // MAX_FIT_ROWS))
    z, distance = redshift[rows], distance[rows]
    with np.errstate(all="ignore"):
        flat_distance = cosmology.luminosity_distance(z, Om0=Om0) / (1 + z) ** redshift_power
        deviation = np.log(distance) - power * np.log(flat_distance)
    x, deviation = np.log1p(z[np.isfinite(deviation)]), deviation[np.isfinite(deviation)]
    if len(x) < MIN_FIT_ROWS or deviation.std() < MIN_DEVIATION or len(np.unique(x)) < MIN_FIT_ROWS:
        return flat_slope
    fit, _ = np.polynomial.Chebyshev.fit(x, deviation, FIT_DEGREE, full=True)
    if np.std(deviation - fit(x)) > min(MAX_SCATTER, 0.2 * deviation.std()):
        return flat_slope
    return lambda z: flat_slope(z) + fit.deriv()(np.clip(np.log1p(z), *fit.domain)) / (1 + z)
