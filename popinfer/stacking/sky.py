"""Candidate hosts, weighted by an event's sky position."""

import numpy as np

from popinfer.catalog import Catalog
from popinfer.sampling import GaussianMixture
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError

SKY = ("ra", "dec")
FIXED_POSITION_RADIUS = np.radians(1 / 60)  # the position is fixed if all samples are this near their mean
MAX_HOST_OFFSET = np.radians(0.1)  # 70 kpc at 40 Mpc
POSITION_ERROR = np.radians(1 / 3600)
MAX_LOG_DENSITY_DROP = 5.0  # below the density at the outermost sample


def has_fixed_position(event: Catalog) -> bool:
    directions = _compute_directions(event.samples(SKY).columns)
    return bool(np.linalg.norm(directions - directions.mean(axis=0), axis=1).max() < FIXED_POSITION_RADIUS)


def compute_log_sky_weights(event: Catalog, hosts: Columns) -> Array:
    """ln of the event's sky density at each host, up to a constant. A fixed position selects the nearest."""
    samples, host_directions = event.samples(SKY), _compute_directions(hosts)
    directions, weights = _compute_directions(samples.columns), np.exp(samples.log_weights)
    centre = weights @ directions
    centre /= np.linalg.norm(centre)
    offsets = 2 * np.arcsin(np.minimum(np.linalg.norm(host_directions - centre, axis=1) / 2, 1))
    if has_fixed_position(event):
        # Hosts within twice the smallest offset are indistinguishable from the nearest.
        log_weights = np.where(offsets <= 2 * offsets.min() + POSITION_ERROR, 0.0, -np.inf)
        is_covered = offsets.min() < MAX_HOST_OFFSET
    else:
        axes = np.linalg.svd(centre[None])[2]
        axes[0] = centre
        points = _project_equal_area(directions @ axes.T)
        mixture = GaussianMixture.fit(points, np.random.default_rng(0), weights, 16)
        log_weights = mixture.log_density(_project_equal_area(host_directions @ axes.T))
        is_covered = log_weights.max() > mixture.log_density(points).min() - MAX_LOG_DENSITY_DROP
    if not is_covered:
        raise UserError(
            f"no host lies at the sky position of event {event.names[0]!r}: the nearest is "
            f"{np.degrees(offsets.min()):.3g}° from its centre. Give a table that covers that position. The "
            'table\'s ra and dec are read as radians unless its header gives a unit, as in "ra [deg]".'
        )
    return log_weights


def _project_equal_area(points: Array) -> Array:
    """Lambert's projection of unit vectors, about the first axis."""
    return points[:, 1:] * np.sqrt(2 / np.maximum(1 + points[:, :1], 1e-12))


def _compute_directions(columns: Columns) -> Array:
    ra, dec = columns["ra"], columns["dec"]
    return np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
