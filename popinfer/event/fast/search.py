"""A matched-filter search for the signal near a trigger, with post-Newtonian templates."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from popinfer.event import inspiral
from popinfer.event.fast.binning import split_into_blocks
from popinfer.event.parameters import ALIGNED, add_mass_parameters, as_columns, compute_lambda_tilde
from popinfer.event.priors import EventPriors
from popinfer.event.source_model import SourceModel
from popinfer.event.strain import Strain, compute_phasors
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array, Columns, get_point, select_rows

CHUNK_WIDTH = 0.02  # the span in ln(chirp mass) of the templates that share one heterodyne
CHIRP_MARGIN = 0.01  # in ln(chirp mass) beyond the prior, to detect a signal just outside it
TEMPLATE_SPACING = 0.45  # rad of RMS phase between templates
TIME_STEP = 0.0015  # s
TIME_MARGIN = 0.03  # s, slightly more than the Earth's radius over c
MAX_BIN_PHASE = 1.2  # rad, the largest change of a template's phase within a frequency bin
MAX_DRAWS = 16_000


class Candidate(NamedTuple):
    snr: float
    binary: dict[str, float]
    time: float
    """The arrival time at the loudest detector, relative to the trigger."""
    band: tuple[float, float]
    """The frequencies that were searched."""


def search_templates(
    strain: Strain, priors: EventPriors, prior_draws: Columns, power_fraction: float, rng: np.random.Generator
) -> Candidate:
    """The loudest template over the Λ̃ of `prior_draws`, in a band with `power_fraction` of the power."""
    tides = compute_lambda_tilde(prior_draws)
    low, high = np.log(priors.chirp_range) + CHIRP_MARGIN * np.array([-1, 1])
    edges = np.exp(np.linspace(low, high, 1 + int(np.ceil((high - low) / CHUNK_WIDTH))))
    power = strain.cumulative_power
    band = slice(*np.searchsorted(power, np.array([0.015, power_fraction]) * power[-1]))
    grid = strain.frequencies[band]
    # LAL's time origin depends on Λ̃, by up to a second for the stiffest stars.
    rows = tides.argmin(), tides.argmax()
    extremes = [get_point(prior_draws, int(row)) | {"lambda_tilde": tides[row]} for row in rows]
    lags = [compute_lag(strain, priors.source, binary, (grid[0], grid[-1])) for binary in extremes]
    first, last = priors.get_range("geocent_time") - strain.trigger
    times = np.arange(first + min(lags) - TIME_MARGIN, last + max(lags) + TIME_MARGIN, TIME_STEP)
    basis = inspiral.compute_phase_basis(grid)
    filters = (strain.filters[:, band] * grid ** (-7 / 6) * 1e-23).astype(np.complex64)
    norms = np.cumsum(strain.inspiral_power[:, band], axis=1) * 1e-46
    max_delays = count_delay_samples(strain, norms[:, -1], TIME_STEP)

    def search_chunk(chirps: tuple[float, float]) -> Candidate:
        allowed = np.clip(chirps, *priors.chirp_range)
        min_q, max_q = priors.compute_ratio_range(np.linspace(allowed[0], allowed[1], 9))
        ratios = np.clip([min_q.min(), max_q.max()], 0.01, 1)
        central = add_mass_parameters({"chirp_mass": np.array(np.mean(chirps)), "mass_ratio": ratios.mean()})
        isco_frequency = float(inspiral.isco_frequency(central["mass_1"] + central["mass_2"]))
        count = np.searchsorted(grid, max(isco_frequency, 3 * grid[0]))
        frequencies = grid[:count]
        metric = inspiral.compute_phase_metric(*strain.bin_power(frequencies[0], frequencies[-1]))
        templates = _place_templates(priors, np.array(chirps), np.sort(ratios), tides, metric, rng)
        coefficients = inspiral.compute_phase_coefficients(templates)
        scaled = filters[:, :count] / np.sqrt(norms[:, count - 1 : count]).astype(np.float32)
        powers = _filter_templates(scaled, frequencies, basis[:, :count], coefficients, times)
        total, best, peak = max(_find_best_coincidence(block, first, max_delays) for first, block in powers)
        searched = frequencies[0], frequencies[-1]
        return Candidate(float(np.sqrt(total)), get_point(templates, best), times[peak], searched)

    return max(map(search_chunk, itertools.pairwise(edges)), key=lambda candidate: candidate.snr)


def compute_lag(
    strain: Strain, source: SourceModel, binary: dict[str, float], band: Sequence[float]
) -> float:
    """The arrival time of LAL's waveform minus that of the post-Newtonian template of `binary`."""
    # The phases agree best at low frequencies. A spacing of 0.25 Hz unwraps a lag of up to 2 s.
    frequencies = np.arange(band[0], min(band[1], 6 * band[0]), 0.25)
    # Some waveforms' time origin depends on the last frequency requested.
    model = Waveform(source, np.append(frequencies, strain.frequencies[-1]))
    columns = as_columns(binary)
    template = inspiral.compute_phase_coefficients(columns) @ inspiral.compute_phase_basis(frequencies)
    ratio = model.compute_face_on(columns)[0, :-1] * np.exp(1j * template[0])
    if np.count_nonzero(ratio) < 2:
        return 0.0
    weights = np.sqrt(np.abs(ratio) / np.abs(ratio).max())
    return float(np.polyfit(frequencies, np.unwrap(np.angle(ratio)), 1, w=weights)[0] / (-2 * np.pi))


def _place_templates(
    priors: EventPriors, chirps: Array, ratios: Array, tides: Array, metric: Array, rng: np.random.Generator
) -> Columns:
    """One random binary from each occupied cell of a lattice in the space of phases."""
    size = 2000
    while True:
        drawn = {name: priors[name].sample(rng, size) for name in ALIGNED}
        drawn["lambda_tilde"] = rng.uniform(np.cbrt(tides.min()), np.cbrt(tides.max()), size) ** 3
        drawn["chirp_mass"] = rng.uniform(chirps[0], chirps[1], size)
        drawn["mass_ratio"] = rng.uniform(ratios[0], ratios[1], size)
        coordinates = inspiral.compute_phase_coefficients(drawn) @ metric
        coordinates -= coordinates.mean(axis=0)
        axes = np.linalg.eigh(coordinates.T @ coordinates)[1][:, -4:]
        cells = np.rint(coordinates @ axes / TEMPLATE_SPACING).astype(np.int64)
        _, first = np.unique(cells @ 2 ** np.array([0, 12, 24, 40]), return_index=True)
        if 4 * len(first) < size or size >= MAX_DRAWS:
            return select_rows(drawn, first)
        size *= 2


def _filter_templates(
    filters: Array, frequencies: Array, basis: Array, coefficients: Array, times: Array
) -> Iterator[tuple[int, Array]]:
    """Squared SNRs (detector, template, time), from bins within which the phase changes by `MAX_BIN_PHASE`.

    Yields blocks, each with its first template's index, so that signals are handled between matrix products.
    """
    centre = coefficients.mean(axis=0)
    offsets = coefficients - centre
    probes = np.unique(np.searchsorted(frequencies, np.geomspace(frequencies[0], frequencies[-2], 60)))
    lags = offsets @ np.gradient(basis[:, probes], frequencies[probes], axis=1) / (2 * np.pi)
    max_lag = np.interp(frequencies, frequencies[probes], np.abs(lags).max(axis=0)) + np.abs(times).max()
    cumulative_phase = np.cumsum(2 * np.pi * max_lag) * (frequencies[1] - frequencies[0])
    starts = np.unique(np.searchsorted(cumulative_phase, np.arange(0, cumulative_phase[-1], MAX_BIN_PHASE)))
    bin_centres = (starts + np.append(starts[1:], len(frequencies)) - 1) // 2
    binned = np.add.reduceat(filters * compute_phasors(centre @ basis), starts, axis=1)
    kernel = binned[:, :, None] * compute_phasors(2 * np.pi * np.outer(frequencies[bin_centres], times))
    for block in split_into_blocks(len(offsets)):
        yield block.start, np.abs(compute_phasors(offsets[block] @ basis[:, bin_centres]) @ kernel) ** 2


def _find_best_coincidence(powers: Array, first: int, max_delays: Array) -> tuple[float, int, int]:
    """The maximum coincident power, its template's index counted from `first`, and its time index."""
    total = sum_coincident_powers(powers, max_delays)
    best = total.max(axis=1).argmax(keepdims=True)
    (peak,) = find_coincidence_peak(powers[:, best], total[best], max_delays)
    return float(total.max()), first + int(best[0]), int(peak)


def count_delay_samples(strain: Strain, sensitivities: Array, time_step: float) -> Array:
    """The light travel time from the most sensitive detector to each detector, in units of `time_step`."""
    baselines = strain.network.positions - strain.network.positions[sensitivities.argmax()]
    return np.ceil(np.linalg.norm(baselines, axis=1) / time_step).astype(int)


def sum_coincident_powers(powers: Array, max_delays: Array) -> Array:
    """Sum `powers` (detector, template, time) over detectors, each maximised within its `max_delays`."""
    return np.sum([*map(ndimage.maximum_filter1d, powers, 2 * max_delays + 1, strict=True)], axis=0)


def find_coincidence_peak(powers: Array, total: Array, max_delays: Array) -> Array:
    """For each template, the time index of the loudest detector within the best coincidence of `total`."""
    offsets = np.abs(np.arange(total.shape[1]) - total.argmax(axis=1)[:, None])
    return (powers * (offsets <= max_delays[:, None, None])).max(axis=0).argmax(axis=1)
