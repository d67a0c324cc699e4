"""Weighted draws of time, sky position and orientation from the reference waveform's posterior."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import make_interp_spline

from popinfer.event.fast.binning import BinnedLikelihood, Ratios
from popinfer.event.fast.channels import Channels
from popinfer.event.fast.polarisation import draw_polarisations
from popinfer.event.fast.sky import SkyProposal
from popinfer.event.network import (
    compute_circular_amplitudes,
    compute_directions,
    compute_responses,
    compute_sidereal_angle,
)
from popinfer.event.priors import EventPriors
from popinfer.sampling import effective_size, resample
from popinfer.utils.arrays import Array, Columns, select_rows
from popinfer.utils.errors import UserError

BLOCK_SIZE = 8192
MAX_BLOCKS = 600
PILOT_SIZES = (30, 300)  # effective draws, after each of which the sky proposal is refitted
GAIN_COUNT = 33  # quantiles of the plausible waveforms' amplitudes
INCLINATIONS_PER_SNR = 8  # nodes of the integral over theta_jn
UPSAMPLING = 16  # of the overlap time series, for nearest-neighbour lookup
TEMPERING = 0.75  # the likelihood's exponent in the survival probability; below 1 to cover the tails


@dataclass
class Bank:
    """Σ exp(log_weight) × f over the draws estimates the integral of f under the prior."""

    draws: dict[str, Array]
    """ra, dec, theta_jn, psi, time, log_weight; and the reference's overlap and norm at 1 Mpc."""
    arrivals: Array
    """(detector, n)"""
    edges: Array
    """The edges of the distance cells, which are narrow compared with the likelihood."""
    pmf: Array
    """The prior probability of each cell."""
    reference: Ratios
    """The plausible waveforms' mean."""
    amplitudes: Array
    """√⟨h|h⟩ of each at 1 Mpc. The cells' distances refer to the mean amplitude."""
    sampler: BankSampler

    def resample_without_inclination(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Row indices in random order, and ln weights under the prior on time, sky position and psi alone.

        The mean of exp(ln weight) × f over these rows estimates the integral of f.
        """
        tempered = self.draws["tempered"]
        rows = rng.permutation(resample(tempered, size, rng))
        log_densities = self.sampler.average_over_inclination(
            select_rows(self.draws, rows), self.arrivals[:, rows]
        )
        return rows, special.logsumexp(tempered) - log_densities

    def rescale_distances(self, distances: Array, norms: Array) -> Array:
        """The reference's distances at the SNR of waveforms with `norms` (n, detector) at `distances`."""
        return distances * self.amplitudes.mean() / np.sqrt(norms.sum(axis=1))


def draw_bank(
    binned: BinnedLikelihood, plausible: Columns, priors: EventPriors, size: int, rng: np.random.Generator
) -> Bank:
    """Draw until the bank has `size` effective samples of the posterior of the `plausible` binaries' mean."""
    reference = binned.centre_on(plausible)
    amplitudes = np.sqrt(binned.compute_ratios(plausible).norms.sum(axis=1))
    return BankSampler(binned, reference, amplitudes, priors, rng).draw_bank(size)


class BankSampler:
    """Draws a `Bank` for the given `reference` and `amplitudes`."""

    def __init__(
        self,
        binned: BinnedLikelihood,
        reference: Ratios,
        amplitudes: Array,
        priors: EventPriors,
        rng: np.random.Generator,
    ) -> None:
        self._reference, self._amplitudes = reference, amplitudes
        self._network, self._channels = binned.strain.network, Channels(binned, reference.values[0])
        self._norms = np.repeat(reference.norms[0], self._channels.size)
        self._priors, self._rng = priors, rng
        self._times = np.linspace(binned.times[0], binned.times[-1], UPSAMPLING * len(binned.times))
        self._series = make_interp_spline(binned.times, self._channels.overlaps, axis=1)(self._times)
        powers = np.abs(self._series) ** 2 / self._norms[:, None]
        powers = powers.reshape(-1, self._channels.size, len(self._times)).sum(axis=1)
        self.sky = SkyProposal(priors, self._network.positions, self._times[::4], powers[:, ::4])
        self._snr = snr = np.sqrt(powers.max(axis=1).sum())
        gains = np.quantile(amplitudes / amplitudes.mean(), np.linspace(0, 1, GAIN_COUNT))
        self.edges, self.pmf, self._log_smoothed = _make_distance_cells(
            priors, reference.norms[0], snr, gains
        )

    def draw_bank(self, size: int) -> Bank:
        for pilot_size in () if self.sky.uses_prior_only else PILOT_SIZES:
            draws = self._draw_until(pilot_size, MAX_BLOCKS // 4)
            # The 10 largest weights are truncated, so that they do not dominate the fit.
            tempered = np.minimum(draws["tempered"], np.sort(draws["tempered"])[-10:][0])
            self.sky.fit_mixture(draws, np.exp(tempered - tempered.max()), self._rng)
        draws = self._draw_until(size, MAX_BLOCKS)
        arrivals = draws.pop("arrivals").T
        return Bank(draws, arrivals, self.edges, self.pmf, self._reference, self._amplitudes, self)

    def _draw_until(self, target_size: int, max_blocks: int) -> dict[str, Array]:
        blocks: list[dict[str, Array]] = []
        threshold, current_size = -np.inf, 0.0
        while current_size < target_size and len(blocks) < max_blocks:
            draws = self._draw_block()
            # Russian roulette: low-weight draws are dropped at random, and the survivors are reweighted.
            threshold = max(threshold, np.partition(draws["tempered"], -80)[-80])
            log_survival = np.minimum(np.nan_to_num(draws["tempered"] - threshold, nan=-np.inf) + 1.5, 0)
            kept = self._rng.random(BLOCK_SIZE) < np.exp(log_survival)
            blocks.append(select_rows(draws, kept))
            for name in ("log_weight", "score", "tempered"):
                blocks[-1][name] -= log_survival[kept]
            if len(blocks) < 8 or len(blocks) % 4 == 0:
                current_size = effective_size(np.concatenate([block["score"] for block in blocks]))
        draws = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        if not len(draws["score"]):
            raise UserError("the priors on the sky and orientation exclude the signal. Widen them.")
        return draws | {
            name: draws[name] - np.log(len(blocks) * BLOCK_SIZE) for name in ("log_weight", "tempered")
        }

    def _draw_block(self) -> dict[str, Array]:
        draws, directions, weights = self.sky.draw(BLOCK_SIZE, self._rng)
        arrivals = draws["time"] + self._network.compute_delays(directions)
        weights *= ((arrivals > self._times[0]) & (arrivals < self._times[-1])).all(axis=0)
        overlaps = self._look_up_overlaps(arrivals)
        patterns = self._channels.compute_patterns(directions)
        theta_jn, psi, factors = draw_polarisations(self._priors, patterns, overlaps, self._norms, self._rng)
        with np.errstate(divide="ignore"):
            log_weight = np.log(weights * factors)
        scores = self._score_draws(patterns, overlaps, theta_jn, psi, log_weight)
        return (
            draws
            | {"theta_jn": theta_jn, "psi": psi, "log_weight": log_weight, "arrivals": arrivals.T}
            | scores
        )

    def _look_up_overlaps(self, arrivals: Array) -> Array:
        indices = np.repeat(_find_nearest_index(arrivals, self._times), self._channels.size, axis=0)
        return np.take_along_axis(self._series, indices, axis=1)

    def _score_draws(
        self, patterns: Array, overlaps: Array, theta_jn: Array, psi: Array, log_weight: Array | float
    ) -> dict[str, Array]:
        responses = compute_responses(patterns, *compute_circular_amplitudes(np.cos(theta_jn), psi))
        overlap, norm = np.abs((responses * overlaps).sum(axis=0)), self._norms @ np.abs(responses) ** 2
        log_likelihood = overlap**2 / norm / 2
        # The prior probability near each draw's best-fit distance approximates the distance integral.
        cells = _find_nearest_index(np.log(norm / overlap), np.log(self.edges[1:]))
        score = log_weight + log_likelihood + self._log_smoothed[cells]
        tempered = score - (1 - TEMPERING) * log_likelihood
        return {"overlap": overlap, "norm": norm, "score": score, "tempered": tempered}

    def average_over_inclination(self, draws: Columns, arrivals: Array) -> Array:
        """ln of the prior mean over theta_jn of the tempered likelihood, at each draw's other parameters."""
        longitude = draws["ra"] - compute_sidereal_angle(self._priors.trigger + draws["time"])
        patterns = self._channels.compute_patterns(compute_directions(longitude, draws["dec"]))
        overlaps, count = self._look_up_overlaps(arrivals), int(INCLINATIONS_PER_SNR * self._snr)
        inclinations = self._priors["theta_jn"].quantile((np.arange(count) + 0.5) / count)
        scores = [
            self._score_draws(patterns, overlaps, each, draws["psi"], 0)["tempered"] for each in inclinations
        ]
        return special.logsumexp(scores, axis=0) - np.log(count)


def _make_distance_cells(
    priors: EventPriors, norms: Array, snr: float, gains: Array
) -> tuple[Array, Array, Array]:
    """The cells' edges, their prior probabilities, and ln of those convolved with the likelihood's width.

    The probabilities are averaged over `gains`, the plausible waveforms' amplitudes over the reference's.
    """
    snr = max(snr, 5)
    max_distance = np.sqrt(norms.sum()) / snr
    edges = max_distance * np.exp(np.arange(-5, 0.1 + 8 / snr, 0.5 / snr))
    pmf = np.maximum(np.diff(priors.distance_cdf(np.outer(gains, edges))).mean(axis=0), 0)
    if not pmf.any():
        raise UserError(
            f"the prior on distance excludes this signal, of SNR {snr:.1f}, which lies between "
            f"about {edges[0]:.3g} and {max_distance:.3g} Mpc. Widen that prior, or those on redshift and H0."
        )
    smoothed = np.convolve(pmf, np.exp(-0.5 * (0.5 * np.arange(-20, 21)) ** 2), "same")
    return edges, pmf, np.log(smoothed + 1e-30 * smoothed.max())


def _find_nearest_index(x: Array, grid: Array) -> Array:
    """The index of the nearest point of a uniform grid."""
    return np.clip(np.rint((x - grid[0]) / (grid[1] - grid[0])), 0, len(grid) - 1).astype(int)
