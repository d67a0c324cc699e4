"""The steps of the fast engine, from the search to the check against the full likelihood."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from popinfer.event import checks, parameters
from popinfer.event.config import SamplerConfig
from popinfer.event.fast.binning import BinnedLikelihood, Reference, split_into_blocks
from popinfer.event.fast.coordinates import Coordinates, OrientedCoordinates
from popinfer.event.fast.extrinsic import draw_bank
from popinfer.event.fast.harmonic_marginal import HarmonicMarginalLikelihood
from popinfer.event.fast.harmonics import HarmonicLikelihood
from popinfer.event.fast.marginal import GROUP_SIZE, MarginalLikelihood
from popinfer.event.fast.profile import make_profile_likelihood
from popinfer.event.fast.reference import find_reference
from popinfer.event.fast.refinement import TOLERANCE, refine_binning
from popinfer.event.fast.ridge import Ridge
from popinfer.event.parameters import ANGLES, TIDES, get_prior_range
from popinfer.event.prior_bounds import Truncation, find_truncation
from popinfer.event.priors import EventPriors
from popinfer.event.source_model import SourceModel
from popinfer.event.strain import Strain
from popinfer.event.waveform import Waveform
from popinfer.posterior import Posterior
from popinfer.priors import Priors
from popinfer.priors.binaries import AlignedSpin
from popinfer.priors.distributions import Uniform
from popinfer.sampling import Target, sample_adaptive, sample_nested
from popinfer.sampling.weights import compute_resampled_size
from popinfer.utils.arrays import Array, Columns, get_point, select_rows

MAX_BINNING_LOSS = 1.5  # in ln L, for any plausible waveform, at the resolution that is sampled
MAX_SAMPLED_RESOLUTION = 4
MIN_EFFICIENCY = 0.97  # of reweighting to finer bins; below it, the finer bins are sampled instead
MIN_GROUP_EFFICIENCY = 0.05  # effective size / size of the groups in the extrinsic integral
MAX_ATTEMPTS = 3
PILOT_SAMPLES = 200
BANK_SIZE_FACTOR = 6  # effective draws in the bank per effective sample of the posterior
RIDGE_WINDOW = 0.1  # the ridge spans the mass ratios allowed within this fraction of the chirp mass
MAX_EDGE_FRACTION = 0.002  # of the draws, at the boundary of the distance cells or of the time grid


def infer(
    strain: Strain, full_priors: EventPriors, sampler: SamplerConfig, rng: np.random.Generator
) -> tuple[Posterior, Truncation]:
    """Sample the binned likelihood; repeat around the best draw if the bins or the bank are inadequate.

    The search, the bank and a pilot run use the aligned quadrupole. Precession, higher modes and calibration
    errors are added after them.
    """
    priors = full_priors.project_spins(lambda maximum: AlignedSpin(Uniform(0, maximum)))
    waveform = Waveform(priors.source, strain.frequencies)
    is_aligned_quadrupole = (
        not (full_priors.precessing or strain.calibration) and len(waveform.harmonics) == 1
    )
    fit = find_reference(strain, waveform, priors, rng)
    reference, chirp = fit.reference, fit.reference.binary["chirp_mass"]
    checks.check_detection(fit.snr, priors.chirp_range, fit.snr**2 / 2)
    checks.check_chirp_mass(fit.snr, priors.chirp_range, chirp, fit.compute_chirp_error())
    if strain.rotates is None:
        strain = replace(strain, rotates=strain.is_rotation_significant(chirp, fit.snr))
    centre = np.clip(chirp, *priors.chirp_range)
    low, high = np.clip(centre * (1 + RIDGE_WINDOW * np.array([-1, 1])), *priors.chirp_range)
    ratio_range = get_prior_range(priors.make_mass_box(low, high)["mass_ratio"])
    ridge = Ridge(fit.fisher, reference.binary, ratio_range) if fit.fisher else None
    bank_size = BANK_SIZE_FACTOR * int(np.clip(sampler.effective_samples, 500, 20_000))
    start, plausible, resolution = None, fit.plausible_binaries, 1

    def prepare_aligned(size: int) -> tuple[_PointLikelihood, MarginalLikelihood, Coordinates]:
        nonlocal resolution
        binned = BinnedLikelihood(strain, waveform, reference, resolution)
        while resolution < MAX_SAMPLED_RESOLUTION:
            if binned.compute_unresolved_fraction(plausible).max() * fit.snr**2 / 2 <= MAX_BINNING_LOSS:
                break
            resolution *= 2
            binned = BinnedLikelihood(strain, waveform, reference, resolution)
        marginal = MarginalLikelihood(
            binned, draw_bank(binned, plausible, priors, size, rng), priors, 3 * size, rng
        )
        checks.check_detection(fit.snr, priors.chirp_range, marginal.log_evidence)
        coordinates = Coordinates(priors, ridge, marginal.bank.edges, marginal.cell_fractions)
        return _PointLikelihood(marginal, coordinates, priors.source), marginal, coordinates

    if strain.rotates:
        # The search ignores the rotation, whose Doppler shift biases the reference's chirp mass.
        likelihood, *_ = prepare_aligned(BANK_SIZE_FACTOR * PILOT_SAMPLES)
        pilot = _sample(likelihood, None, SamplerConfig(effective_samples=PILOT_SAMPLES), None, rng)
        reference = _complete_draws(pilot, likelihood, rng)[1]
        plausible = select_rows(pilot.draws, slice(None, None, 4))
    for _ in range(MAX_ATTEMPTS):
        likelihood, marginal, coordinates = prepare_aligned(bank_size)
        binned, bank = marginal.binned, marginal.bank
        if not is_aligned_quadrupole:
            oriented = OrientedCoordinates(coordinates, full_priors)
            if start is None:
                start = _run_pilot(likelihood, oriented.priors, rng)
            harmonics = HarmonicLikelihood(binned)
            oriented_marginal = HarmonicMarginalLikelihood(harmonics, bank, priors, bank_size, rng)
            likelihood = _PointLikelihood(oriented_marginal, oriented, priors.source)
        exact = replace(likelihood, source=priors.source.exact, _cache={}) if priors.source.exact else None
        posterior = _sample(likelihood, exact, sampler, start, rng)
        start = posterior.draws
        group_efficiency, best, boundaries = _complete_draws(posterior, exact or likelihood, rng)
        error, efficiency, finest = refine_binning(posterior, likelihood.marginal.binned, resolution, rng)
        has_target_size = posterior.effective_sample_size > 0.8 * sampler.effective_samples
        is_efficient = efficiency > MIN_EFFICIENCY and group_efficiency > MIN_GROUP_EFFICIENCY
        if posterior.problems or (has_target_size and is_efficient and not boundaries):
            break
        time_half_width = reference.time_half_width * (2 if "arrival times" in boundaries else 1)
        resolution = min(finest, MAX_SAMPLED_RESOLUTION)
        if is_aligned_quadrupole:
            reference, plausible = best, select_rows(posterior.draws, slice(None, None, 20))
        else:  # the aligned part of a precessing draw fits worse than the reference does
            bank_size *= 2
        reference = reference._replace(time_half_width=time_half_width)
    posterior.diagnostics |= {
        "matched_filter_snr": fit.snr,
        "earth_rotation": bool(strain.rotates),
        "frequency_nodes": len(binned.nodes),
        "final_resolution": finest,
        "largest_binning_error": error,
        "extrinsic_efficiency": group_efficiency,
    }
    if boundaries:
        posterior.problems.append(
            f"The posterior reaches the boundary of the engine's grid of {' and '.join(boundaries)}. "
            'Set likelihood = "bilby" under [sampler].'
        )
    if error > 2 * TOLERANCE:
        posterior.problems.append(
            f"The binned likelihood differs from the full one by {error:.2g} in ln L at posterior draws. "
            'Lower maximum_frequency, or set likelihood = "bilby" under [sampler].'
        )
    if posterior.effective_sample_size < 0.8 * sampler.effective_samples and not posterior.problems:
        posterior.problems.append(
            f"The sky and orientation have only {posterior.effective_sample_size:,.0f} effective samples. "
            "Check that their priors agree with the signal, or ask for fewer effective_samples."
        )
    posterior.problems += checks.detect_excluded_best_fit(posterior, fit.snr, fit.reference.binary)
    make_likelihood = functools.partial(make_profile_likelihood, binned, bank, priors)
    search_priors = full_priors.project_spins(lambda maximum: Uniform(-maximum, maximum))
    truncation = find_truncation(posterior.draws, search_priors, make_likelihood, (*ANGLES, "geocent_time"))
    return posterior, truncation.to_magnitudes() if full_priors.precessing else truncation


@dataclass
class _PointLikelihood:
    """ln L of the sampler's points, plus the ln weight that converts their prior to the configured one."""

    marginal: MarginalLikelihood | HarmonicMarginalLikelihood
    coordinates: Coordinates | OrientedCoordinates
    source: SourceModel
    _cache: dict[bytes, list[float]] = field(default_factory=dict)
    """Each point's waveform parameters: the solver may be slow, and posterior draws are evaluated again."""
    _names: Sequence[str] = TIDES

    def to_binaries(self, points: Columns) -> tuple[dict[str, Array], Array]:
        """The binaries with their Λ, and their ln weights."""
        binaries, log_weights = self.coordinates.to_binaries(points)
        keys = [row.tobytes() for row in np.column_stack([points[n] for n in self.coordinates.priors.free])]
        if uncached := [row for row, key in enumerate(keys) if key not in self._cache]:
            solved = parameters.add_tides(self.source, select_rows(binaries, np.array(uncached)))
            self._names = [*filter(parameters.find_lal_setter, solved)]
            values = np.column_stack([solved[name] for name in self._names]).tolist()
            self._cache.update(zip((keys[row] for row in uncached), values, strict=True))
        binaries.update(zip(self._names, np.array([self._cache[key] for key in keys]).T, strict=True))
        return binaries, np.where(parameters.has_valid_tides(binaries), log_weights, -np.inf)

    def __call__(self, points: Columns) -> Array:
        binaries, values = self.to_binaries(points)
        if (valid := values > -np.inf).any():
            hashes = self.coordinates.hash_points(points)[valid]
            values[valid] += self.marginal(select_rows(binaries, valid), hashes)
        return values


def _sample(
    likelihood: _PointLikelihood,
    exact: _PointLikelihood | None,
    sampler: SamplerConfig,
    start: Columns | None,
    rng: np.random.Generator,
) -> Posterior:
    nested = sampler.method == "dynesty"
    sample = sample_nested if nested else sample_adaptive
    # Allows for the loss in reweighting to finer bins.
    target_size = int(sampler.effective_samples / MIN_EFFICIENCY) + 1
    target = Target(likelihood.coordinates.priors, likelihood, likelihood.source.support, costly=True)
    return sample(target, rng, target_size, start, exact, sampler.get_max_evaluations(nested))


def _run_pilot(aligned: _PointLikelihood, priors: Priors, rng: np.random.Generator) -> dict[str, Array]:
    """Start points in the coordinates of `priors`: aligned draws, with in-plane spins from the prior."""
    pilot = _sample(aligned, None, SamplerConfig(effective_samples=PILOT_SAMPLES), None, rng)
    points = pilot.flat()
    _complete_draws(pilot, aligned, rng)
    inclinations = pilot.draws["theta_jn"]
    return priors.sample(rng, len(inclinations)) | points | {"theta_jn": inclinations}


def _complete_draws(
    posterior: Posterior, likelihood: _PointLikelihood, rng: np.random.Generator
) -> tuple[float, Reference, list[str]]:
    """Replace the sampler's points in `posterior` by all source parameters, including the marginalised ones.

    Returns the groups' efficiency, the best draw, and the grids whose boundary the posterior reaches.
    """
    marginal, coordinates = likelihood.marginal, likelihood.coordinates
    points = coordinates.priors.with_fixed(posterior.flat(), posterior.sample_stats["log_likelihood"].size)
    (binaries, _), hashes = likelihood.to_binaries(points), coordinates.hash_points(points)
    blocks = split_into_blocks(len(hashes))
    parts = [marginal.redraw(select_rows(binaries, block), hashes[block], rng) for block in blocks]
    drawn = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    calibration = [name for name in drawn if name.startswith("recalib_")]
    posterior.draws = binaries | {name: drawn[name] for name in (*ANGLES, "geocent_time", *calibration)}
    posterior.sample_stats = {"log_likelihood_ratio": drawn["log_likelihood_ratio"]}
    extrinsic_size = compute_resampled_size(drawn["row"])
    posterior.effective_sample_size = min(posterior.effective_sample_size, extrinsic_size)
    best = int(drawn["log_likelihood_ratio"].argmax())
    time = np.median(marginal.binned.times) - drawn["lag"][best]
    at_boundary = {"distances": drawn["outside_distances"], "arrival times": drawn["at_time_edge"]}
    boundaries = [grid for grid, flags in at_boundary.items() if flags.mean() > MAX_EDGE_FRACTION]
    efficiency = float(1 / drawn["squared_weight_sum"].mean() / GROUP_SIZE)
    return efficiency, Reference(get_point(binaries, best), time), boundaries
