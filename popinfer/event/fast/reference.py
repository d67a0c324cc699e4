"""The search for the LAL waveform that best fits the strain near a trigger."""

import copy
from typing import NamedTuple

import numpy as np
from scipy import optimize

from popinfer.event import inspiral
from popinfer.event.fast.binning import BinnedLikelihood, Reference
from popinfer.event.fast.heavy_search import search_heavy_binaries
from popinfer.event.fast.ridge import PARAMETERS, FisherApproximation
from popinfer.event.fast.search import CHIRP_MARGIN, Candidate, compute_lag, search_templates
from popinfer.event.parameters import MAX_NSBH_STAR_MASS, TIDES, add_mass_parameters, compute_lambda_tilde
from popinfer.event.priors import EventPriors
from popinfer.event.strain import Strain
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array, Columns, get_point, select_rows

PLAUSIBLE_LOSS = 15.0  # in ln L, below the best fit
STIFF_PENALTY = 2.0  # in ln L, on the fit that allows stiff stars, which have little prior mass
MAX_LAMBDA = 8e4  # Λ̃ at a radius of about 30 km; templates beyond it would dominate the search's cost
LAMBDA_STEP = 400.0  # in Λ̃; it resolves the likelihood's local maxima for stiff stars
SCAN_SIZE = 28  # values of Λ̃
GRADIENT_STEP = 0.01  # of the finite differences, in the posterior's standard deviations
MAX_SEARCHED_DURATION, DURATION_GROWTH = 256.0, 5.0  # s; and the factor from each fitted duration to the next
MIN_HEAVY_CHIRP, MAX_LIGHT_CHIRP = 9.0, 11.0  # M☉; the two searches overlap between these


class Fit(NamedTuple):
    reference: Reference
    plausible_binaries: Columns
    """Binaries that fit nearly as well."""
    snr: float
    """The detectors' matched-filter SNRs, added in quadrature."""
    fisher: FisherApproximation | None
    """None for a heavy binary, which the post-Newtonian phase does not describe."""

    def compute_chirp_error(self) -> float:
        if self.fisher is None:
            return float(self.plausible_binaries["chirp_mass"].std())
        point = np.array([[self.reference.binary[name] for name in PARAMETERS]])
        factor = self.fisher.factor_covariance(self.fisher.compute_jacobian(point)[0])
        return float(np.linalg.norm(factor[PARAMETERS.index("chirp_mass")]))


def find_reference(strain: Strain, waveform: Waveform, priors: EventPriors, rng: np.random.Generator) -> Fit:
    """The best fit of the post-Newtonian search at low chirp masses, and of LAL's waveforms at high ones."""
    low, high = priors.chirp_range
    prior_draws = priors.draw_binaries(rng, priors.chirp_range)
    if prior_draws["chirp_mass"].max() <= MAX_LIGHT_CHIRP:
        return _fit_inspiral(strain, waveform, priors, prior_draws, rng)
    heavy_range = max(low, MIN_HEAVY_CHIRP), high
    fits = [Fit(*search_heavy_binaries(strain, priors, heavy_range, prior_draws, rng), None)]
    if low < MIN_HEAVY_CHIRP:
        light_priors = copy.copy(priors)
        light_priors.chirp_range = low, MAX_LIGHT_CHIRP
        prior_draws = priors.draw_binaries(rng, light_priors.chirp_range)
        fits.append(_fit_inspiral(strain, waveform, light_priors, prior_draws, rng))
    return max(fits, key=lambda fit: fit.snr)


def _fit_inspiral(
    strain: Strain, waveform: Waveform, priors: EventPriors, prior_draws: Columns, rng: np.random.Generator
) -> Fit:
    # The bank for a long signal would be huge, so the search uses its end, and the fit grows from there.
    bands = _split_inspiral(strain, priors.chirp_range[0])
    strain = bands[0]
    tides = compute_lambda_tilde(prior_draws)
    softest = select_rows(prior_draws, np.argsort(tides)[:20])
    prior_draws = select_rows(prior_draws, tides <= max(MAX_LAMBDA, np.median(tides)))
    # Relative binning is inaccurate far from the reference's Λ̃, so soft stars are searched separately.
    soft = search_templates(strain, priors, softest, 0.99, rng)
    # A narrower band needs far fewer templates.
    unrestricted = search_templates(strain, priors, prior_draws, 0.95, rng)
    best = max(soft, unrestricted, key=lambda candidate: candidate.snr)
    chirp = np.clip(best.binary["chirp_mass"], *priors.chirp_range)
    nearby = np.clip(chirp * (1 + 2 * CHIRP_MARGIN * np.array([-1, 1])), *priors.chirp_range)
    binaries = dict(priors.draw_binaries(rng, tuple(nearby)))
    binaries["lambda_tilde"] = compute_lambda_tilde(binaries)
    prior_stds = {name: float(binaries[name].std()) for name in PARAMETERS} | {"chirp_mass": 0.05 * chirp}
    total_mass = float(np.median(binaries["mass_1"] + binaries["mass_2"]))
    fisher = FisherApproximation(strain, total_mass, max(best.snr, 5), prior_stds)

    candidates = soft, unrestricted
    optimizers = [_RidgeOptimizer(strain, waveform, start, fisher, binaries) for start in candidates]
    selected = optimizers[int(optimizers[1].losses.min() + STIFF_PENALTY < optimizers[0].losses.min())]
    selected.refine_until_converged()
    for strain in bands[1:]:
        selected.extend_band(
            strain, FisherApproximation(strain, total_mass, max(selected.snr, 5), prior_stds)
        )
        optimizers = [selected]
    limit = selected.losses.min() + PLAUSIBLE_LOSS / 2
    points = np.vstack([optimizer.points[optimizer.losses < limit] for optimizer in optimizers])
    fisher = FisherApproximation(strain, total_mass, max(selected.snr, 5), prior_stds)
    return Fit(selected.reference, _to_binaries(points, binaries), selected.snr, fisher)


def _split_inspiral(strain: Strain, chirp_mass: float) -> list[Strain]:
    """The strain above successively lower frequencies, ending with all of it."""
    low = strain.frequencies[0]
    duration = float(inspiral.time_to_merger(chirp_mass, low))
    count = int(np.ceil(np.log(duration / MAX_SEARCHED_DURATION) / np.log(DURATION_GROWTH)))
    durations = np.geomspace(MAX_SEARCHED_DURATION / 2, duration, max(count, 0) + 1)[:-1]
    return [*(strain.drop_below(low * (duration / each) ** 0.375) for each in durations), strain]


def _to_binaries(points: Array, prior_draws: Columns) -> dict[str, Array]:
    """Points over `PARAMETERS` as waveform parameters. Two stars are given the same Λ."""
    binaries = add_mass_parameters(dict(zip(PARAMETERS, points.T, strict=True)))
    binaries["mass_2"] = np.minimum(binaries["mass_2"], max(MAX_NSBH_STAR_MASS, prior_draws["mass_2"].max()))
    binaries |= {name: np.full(len(points), float(prior_draws[name].any())) for name in TIDES}
    scale = binaries["lambda_tilde"] / np.maximum(compute_lambda_tilde(binaries), 1e-9)
    return binaries | {name: np.minimum(scale * binaries[name], prior_draws[name].max()) for name in TIDES}


class _RidgeOptimizer:
    """Maximises ln L from the search's template, with weak quadratic penalties in place of the prior."""

    def __init__(
        self,
        strain: Strain,
        waveform: Waveform,
        start: Candidate,
        fisher: FisherApproximation,
        draws: Columns,
    ) -> None:
        self._fisher, self._prior_draws = fisher, draws
        self._centre = np.array([draws[name].mean() for name in PARAMETERS])
        chirp, ratios = start.binary["chirp_mass"], draws["mass_ratio"]
        self._low = np.array([0, -0.9, -0.9, chirp / 1.1, ratios.min()])
        self._high = np.array([draws["lambda_tilde"].max(), 0.9, 0.9, chirp * 1.1, ratios.max()])
        self._strain, self._waveform = strain, waveform
        self.points = self._clip(np.array([[start.binary[name] for name in PARAMETERS]]))
        """Points along the likelihood's ridge, matching `losses`."""
        self.losses, self._max_lambda = np.zeros(1), self._high[0]
        first = get_point(_to_binaries(self.points, draws), 0)
        lag = compute_lag(strain, waveform.source, first, start.band)
        self.reference = Reference(first, start.time - lag)
        self.refine_fit()

    def refine_until_converged(self) -> None:
        for _ in range(3):
            previous_loss = self.losses.min()
            self.refine_fit()
            if self.losses.min() > previous_loss - 1:
                break

    def extend_band(self, strain: Strain, fisher: FisherApproximation) -> None:
        self._strain, self._fisher = strain, fisher
        self.refine_fit()

    def refine_fit(self) -> None:
        """Rebin around the current best fit, scan along its ridge, and refine the best point."""
        self._binned = BinnedLikelihood(self._strain, self._waveform, self.reference, resolution=0.5)
        start = self._minimize_loss(self.points[self.losses.argmin()])
        self.points, self.losses = self._scan_ridge(start, self._max_lambda)
        best_index = self.losses.argmin()
        self.points[best_index] = self._minimize_loss(self.points[best_index])
        best = self.points[[best_index]]
        (self.losses[best_index],), _ = self._compute_losses(best, np.empty((5, 0)))
        (power,), (time,) = self._compute_powers(best)
        self.reference = Reference(get_point(_to_binaries(best, self._prior_draws), 0), time)
        self.snr = float(np.sqrt(power))
        plausible = self.points[self.losses < self.losses[best_index] + PLAUSIBLE_LOSS, 0]
        self._max_lambda = min(self._max_lambda, 2 * plausible.max() + 500)

    def _clip(self, points: Array) -> Array:
        return np.clip(points, self._low, self._high)

    def _compute_powers(self, points: Array) -> tuple[Array, Array]:
        """Squared SNRs, summed over detectors, and the loudest one's arrival time."""
        ratios = self._binned.compute_ratios(_to_binaries(self._clip(points), self._prior_draws))
        powers = np.abs(self._binned.table.grid @ ratios.values.T) ** 2 / ratios.norms.T[:, None]
        rows = np.clip(powers.argmax(axis=1, keepdims=True), 1, powers.shape[1] - 2)
        before, peak, after = (np.take_along_axis(powers, rows + step, axis=1)[:, 0] for step in (-1, 0, 1))
        # Parabolic interpolation keeps the maximum continuous as it moves between time samples.
        correction = (after - before) ** 2 / (8 * np.abs(2 * peak - before - after) + 1e-30)
        peak = peak + np.minimum(correction, peak / 100)
        return peak.sum(axis=0), self._binned.times[powers.max(axis=0).argmax(axis=0)] - ratios.lags

    def _compute_losses(self, points: Array, axes: Array) -> tuple[Array, Array]:
        """−ln posterior at points (n, 5), and its derivatives along `axes` (5, k)."""
        stencil = (points[:, None] + np.vstack([np.zeros(5), GRADIENT_STEP * axes.T])).reshape(-1, 5)
        prior_penalty = ((stencil - self._centre) / self._fisher.prior_stds) ** 2 / 4
        bound_penalty = (10 * (stencil - self._clip(stencil)) / self._fisher.prior_stds) ** 2
        losses = (prior_penalty + bound_penalty).sum(axis=1) - self._compute_powers(stencil)[0] / 2
        losses = losses.reshape(len(points), -1)
        return losses[:, 0], (losses[:, 1:] - losses[:, :1]) / GRADIENT_STEP

    def _minimize_loss(self, start: Array) -> Array:
        factor = self._fisher.factor_covariance(self._fisher.compute_jacobian(start[None])[0])

        def compute_loss(whitened: Array) -> tuple[float, Array]:
            (value,), (slopes,) = self._compute_losses((start + factor @ whitened)[None], factor)
            return value, slopes

        options = {"ftol": 0.02, "maxiter": 40}
        result = optimize.minimize(compute_loss, np.zeros(5), jac=True, method="SLSQP", options=options)
        return self._clip(start + factor @ result.x)

    def _scan_ridge(self, start: Array, max_lambda: float) -> tuple[Array, Array]:
        """Points along the ridge in Λ̃, where the last cycles create local maxima, and their losses."""
        # The ridge curves in mass ratio, so steps in it are scaled by 0.2.
        scales = np.array([1, 1, 1, 1, 0.2])[:, None]
        (jacobian,) = self._fisher.compute_jacobian(start[None])
        factor = scales * self._fisher.factor_covariance(scales * jacobian)
        near = start[0] + LAMBDA_STEP * np.arange(-15, 16)
        near = near[(near > 4 * LAMBDA_STEP) & (near < max_lambda)]
        tides = np.union1d(max_lambda * np.linspace(0, 1, SCAN_SIZE) ** 3, near)
        points, losses = [start], [self._compute_losses(start[None], factor[:, :0])[0][0]]
        for path in (tides[tides > start[0]], tides[tides < start[0]][::-1]):
            point = start
            for value in path:
                point = self._clip(point + (value - point[0]) * factor[:, 0] / factor[0, 0])
                _, (gradient,) = self._compute_losses(point[None], factor[:, 1:])
                point = self._clip(point - factor[:, 1:] @ gradient)
                points.append(point)
                losses.append(self._compute_losses(point[None], factor[:, :0])[0][0])
        return np.array(points), np.array(losses)
