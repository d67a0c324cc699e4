"""Draws of arrival time and sky position that follow the timing of each detector's signal."""

import numpy as np

from popinfer.event.default_priors import ISOTROPIC
from popinfer.event.network import compute_directions, compute_sidereal_angle
from popinfer.event.priors import EventPriors
from popinfer.priors import parse_prior
from popinfer.sampling import GaussianMixture
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.interpolation import locate_cells

TEMPERING = 0.8  # the exponent of each detector's likelihood in the proposal for its arrival time
UNIFORM_TIME_FRACTION = 0.01  # of the arrival times, drawn uniformly
MIXTURE_FRACTION = 0.75  # of the draws, taken from the fitted mixture once there is one
DEGREES_OF_FREEDOM = 5.0  # of the mixture's Student's t components
UNIFORM_AZIMUTH_FRACTION = 0.1  # of the azimuths, drawn without the third detector's timing


class ArrivalTimeProposal:
    """A density of one detector's arrival time, piecewise constant on a uniform grid."""

    def __init__(self, times: Array, power: Array) -> None:
        self._times = times
        self._step = times[1] - times[0]
        log_weights = TEMPERING * (power[1:] + power[:-1]) / 4
        weights = np.exp(log_weights - log_weights.max())
        uniform = UNIFORM_TIME_FRACTION / len(weights)
        self._probabilities = (1 - UNIFORM_TIME_FRACTION) * weights / weights.sum() + uniform
        self._cdf = np.append(0, np.cumsum(self._probabilities))

    def _locate_cells(self, times: Array) -> tuple[Array, Array]:
        position = np.clip((times - self._times[0]) / self._step, 0, len(self._probabilities) - 1e-9)
        return locate_cells(position, len(self._probabilities))

    def cdf(self, times: Array) -> Array:
        cells, fractions = self._locate_cells(times)
        return self._cdf[cells] + fractions * self._probabilities[cells]

    def draw(self, low: Array, high: Array, rng: np.random.Generator) -> Array:
        """One time between each pair of bounds."""
        first = self.cdf(low)
        return np.interp(first + rng.random(len(low)) * (self.cdf(high) - first), self._cdf, self._times)

    def pdf(self, times: Array, low: Array, high: Array) -> Array:
        """The density of `draw` with the same bounds."""
        total = self._step * np.maximum(self.cdf(high) - self.cdf(low), 1e-300)
        return self._probabilities[self._locate_cells(times)[0]] / total


def _select_timing_detectors(positions: Array, peak_powers: Array) -> list[int]:
    """The indices of up to three detectors, loudest first, at distinct sites if possible."""
    for min_baseline in (1e-3, 0):  # light-seconds
        chosen: list[int] = []
        for index in np.argsort(-peak_powers):
            if (np.linalg.norm(positions[chosen] - positions[index], axis=1) > min_baseline).all():
                chosen.append(index)
        if len(chosen) > 1:
            break
    return chosen[:3]


class SkyProposal:
    """The loudest detector sets the time, the second a ring on the sky, and the third two points on it."""

    def __init__(self, priors: EventPriors, positions: Array, times: Array, powers: Array) -> None:
        self._priors = priors
        order = _select_timing_detectors(positions, powers.max(axis=1))
        self._arrivals = [ArrivalTimeProposal(times, powers[index]) for index in order]
        self._span = times[[0, -1]]
        self._origin = positions[order[0]]
        baselines = self._origin - positions[order[1:]]
        # Rows of the frame: along the first baseline, toward the third detector, and normal to both.
        frame, self._lengths = np.linalg.qr(np.vstack([baselines, np.eye(3)]).T)
        signs = np.sign(np.diag(self._lengths))
        self._frame, self._lengths = (frame * signs).T, self._lengths * signs[:, None]
        isotropic = all(priors[name] == parse_prior(ISOTROPIC[name]) for name in ("ra", "dec"))
        self.uses_prior_only = len(order) == 1 or bool(priors.fixed.keys() & {"ra", "dec"})
        """Whether every direction comes from the prior."""
        self._prior_fraction = 0.0 if isotropic else 0.5
        self._mixture: GaussianMixture | None = None

    def fit_mixture(self, draws: Columns, weights: Array, rng: np.random.Generator) -> None:
        """Fit a mixture to weighted draws, which amplitudes and phases constrain beyond timing alone."""
        points = np.column_stack([draws[name] for name in ("first", "cosine", "azimuth")])
        self._mixture = GaussianMixture.fit(points, rng, weights, components=8, iterations=20)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[dict[str, Array], Array, Array]:
        """Columns that include ra, dec and geocentric time; directions (3, n); and their weights.

        A weight is prior / proposal density, excluding the prior on time.
        """
        first = self._arrivals[0].draw(np.full(size, self._span[0]), np.full(size, self._span[1]), rng)
        ra, dec = (self._priors[name].sample(rng, size) for name in ("ra", "dec"))
        directions = compute_directions(ra - compute_sidereal_angle(self._priors.trigger + first), dec)
        if self.uses_prior_only:
            draws = {"ra": ra, "dec": dec, "time": first + self._origin @ directions}
            return draws, directions, 1 / self._arrivals[0].pdf(first, *self._span[:, None])

        mixture_count = int(MIXTURE_FRACTION * size) if self._mixture else 0
        timing_rows = slice(mixture_count + int(self._prior_fraction * (size - mixture_count)), None)
        directions[:, timing_rows] = self._draw_from_timing(first[timing_rows], rng)
        inside = np.ones(size, dtype=bool)
        if self._mixture:
            time, cosine, azimuth = self._mixture.draw(rng, mixture_count, DEGREES_OF_FREEDOM).T
            first[:mixture_count] = np.clip(time, *self._span)
            is_direction = (np.abs(cosine) < 1) & (np.abs(azimuth) < np.pi)
            inside[:mixture_count] = is_direction & (first[:mixture_count] == time)
            latitude = np.arcsin(np.clip(cosine, -1, 1))
            directions[:, :mixture_count] = self._frame[[1, 2, 0]].T @ compute_directions(azimuth, latitude)

        min_ra = self._priors["ra"].quantile(np.array(1e-12))
        sidereal_angle = compute_sidereal_angle(self._priors.trigger + first)
        longitude = np.arctan2(directions[1], directions[0]) + sidereal_angle
        ra, dec = min_ra + (longitude - min_ra) % (2 * np.pi), np.arcsin(np.clip(directions[2], -1, 1))
        prior = np.exp(self._priors["ra"].log_prob(ra) + self._priors["dec"].log_prob(dec)) / np.cos(dec)
        cosine, across, normal = np.clip(self._frame @ directions, -1 + 1e-12, 1 - 1e-12)
        coordinates = {"first": first, "cosine": cosine, "azimuth": np.arctan2(normal, across)}
        timing = self._compute_timing_density(first, cosine, across, normal)
        density = self._prior_fraction * prior + (1 - self._prior_fraction) * timing
        density *= self._arrivals[0].pdf(first, *self._span[:, None]) * (1 - mixture_count / size)
        if self._mixture:
            points = np.column_stack([*coordinates.values()])
            density += mixture_count / size * np.exp(self._mixture.log_density(points, DEGREES_OF_FREEDOM))
        draws = {"ra": ra, "dec": dec, "time": first + self._origin @ directions, **coordinates}
        return draws, directions, inside * prior / density

    def _compute_third_window(self, first: Array, cosine: Array) -> tuple[Array, Array]:
        """The middle and half-width of the times at the third detector, around a ring."""
        return first + self._lengths[0, 1] * cosine, self._lengths[1, 1] * np.sqrt(1 - cosine**2)

    def _draw_from_timing(self, first: Array, rng: np.random.Generator) -> Array:
        length, size = self._lengths[0, 0], len(first)
        second = self._arrivals[1].draw(first - length, first + length, rng)
        cosine = np.clip((second - first) / length, -1 + 1e-12, 1 - 1e-12)
        across = np.cos(rng.uniform(0, np.pi, size))
        if len(self._arrivals) > 2:
            middle, half = self._compute_third_window(first, cosine)
            third = self._arrivals[2].draw(middle - half, middle + half, rng)
            is_uniform = rng.random(size) < UNIFORM_AZIMUTH_FRACTION
            across = np.where(is_uniform, across, np.clip((third - middle) / half, -1, 1))
        sine, normal = np.sqrt(1 - cosine**2), np.sqrt(1 - across**2) * rng.choice([-1, 1], size)
        return self._frame.T @ np.array([cosine, sine * across, sine * normal])

    def _compute_timing_density(self, first: Array, cosine: Array, across: Array, normal: Array) -> Array:
        """The density of `_draw_from_timing`, per steradian."""
        length = self._lengths[0, 0]
        ring = length * self._arrivals[1].pdf(first + length * cosine, first - length, first + length)
        if len(self._arrivals) == 2:
            return ring / (2 * np.pi)
        middle, half = self._compute_third_window(first, cosine)
        third = self._arrivals[2].pdf(middle + self._lengths[1, 1] * across, middle - half, middle + half)
        azimuth_density = (1 - UNIFORM_AZIMUTH_FRACTION) * third * self._lengths[1, 1] * np.abs(normal) / 2
        return ring * (UNIFORM_AZIMUTH_FRACTION / (2 * np.pi) + azimuth_density)
