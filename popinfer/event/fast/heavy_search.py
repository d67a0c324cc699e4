"""The search for heavy binaries. Their SNR lies in the merger, so the templates are LAL's own waveforms."""

import numpy as np
from scipy import fft

from popinfer.event import inspiral, parameters
from popinfer.event.fast import search
from popinfer.event.fast.binning import Reference
from popinfer.event.parameters import ALIGNED, CHIRP, TIDES
from popinfer.event.priors import EventPriors
from popinfer.event.strain import Strain
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array, Columns, get_point, select_rows

SAMPLE_RATE = 4096  # Hz, of the SNR time series
POWER_FRACTION = 0.998  # of an inspiral's squared SNR, within the searched band
MIN_TEMPLATES, MAX_TEMPLATES = 400, 20_000
TEMPLATES_PER_SECOND = 300  # of the range of the signals' durations
PARENT_COUNT, OFFSPRING_COUNT, MAX_GENERATIONS = 40, 120, 40
CONVERGED_RANGE = 4.0  # in ln posterior, between the best and the worst parent
BATCH_SIZE = 64


def search_heavy_binaries(
    strain: Strain,
    priors: EventPriors,
    chirp_range: tuple[float, float],
    tides: Columns,
    rng: np.random.Generator,
) -> tuple[Reference, Columns, float]:
    """The best template, those that fit nearly as well, and the best one's incoherent SNR.

    A stochastic bank covers the prior within `chirp_range`, and differential evolution refines it.
    Each template takes its Λ from a row of `tides`.
    """
    matched_filter = _MatchedFilter(strain, priors, chirp_range[0])
    box = priors.make_mass_box(*chirp_range) | priors.select(set(ALIGNED))

    def evaluate_templates(columns: Columns) -> dict[str, Array]:
        inside = np.all([prior.contains(columns[name]) for name, prior in box.items()], axis=0)
        binaries = parameters.add_mass_parameters({n: columns[n][inside] for n in (*box, *TIDES)})
        log_prior = priors.log_mass_density(binaries) + sum(box[n].log_prob(binaries[n]) for n in ALIGNED)
        allowed = log_prior > -np.inf
        binaries = select_rows(binaries, allowed)
        power, time = matched_filter.maximize_power(binaries)
        return binaries | {"power": power, "time": time, "score": power / 2 + log_prior[allowed]}

    # Beyond MIN_TEMPLATES the bank is uniform in the signal's duration, as the mismatch metric nearly is.
    longest, shortest = (
        inspiral.time_to_merger(chirp, matched_filter.effective_start) for chirp in chirp_range
    )
    size = int(min(MIN_TEMPLATES + TEMPLATES_PER_SECOND * (longest - shortest), MAX_TEMPLATES))
    bank = {name: prior.sample(rng, size) for name, prior in box.items()}
    bank |= select_rows({name: tides[name] for name in TIDES}, rng.integers(len(tides[TIDES[0]]), size=size))
    durations = rng.uniform(shortest, longest, size - MIN_TEMPLATES)
    bank["chirp_mass"][MIN_TEMPLATES:] = chirp_range[0] * (durations / longest) ** -0.6
    templates = evaluate_templates(bank)
    for generation in range(MAX_GENERATIONS):
        parents = select_rows(templates, np.argsort(-templates["score"])[:PARENT_COUNT])
        if generation > 1 and np.ptp(parents["score"]) < CONVERGED_RANGE:
            break
        base, first, second = (
            select_rows(parents, rows)
            for rows in rng.integers(len(parents["score"]), size=(3, OFFSPRING_COUNT))
        )
        steps = rng.uniform(0.1, 0.8, OFFSPRING_COUNT)
        offspring = evaluate_templates(
            base | {name: base[name] + steps * (first[name] - second[name]) for name in (*CHIRP, *ALIGNED)}
        )
        templates = {name: np.append(templates[name], offspring[name]) for name in templates}
    power, time, score = (templates.pop(name) for name in ("power", "time", "score"))
    templates = parameters.add_derived_parameters(templates)
    best = int(score.argmax())
    plausible = select_rows(templates, score > score[best] - 1.5 * CONVERGED_RANGE)
    return Reference(get_point(templates, best), float(time[best])), plausible, float(np.sqrt(power[best]))


class _MatchedFilter:
    """Filters the shortest part of the segment that holds a binary of `min_chirp_mass`."""

    def __init__(self, strain: Strain, priors: EventPriors, min_chirp_mass: float) -> None:
        power = strain.cumulative_power
        low, high = np.searchsorted(power / power[-1], [0.015, POWER_FRACTION])
        self.effective_start = strain.frequencies[low]
        """The frequency below which an inspiral has negligible SNR."""
        first, last = priors.get_range("geocent_time") - strain.trigger
        required = 1.3 * inspiral.time_to_merger(min_chirp_mass, strain.frequencies[0]) + last - first + 0.75
        duration = min(2 ** np.ceil(np.log2(required)), strain.duration)
        self._size = round(duration * SAMPLE_RATE)
        bins = np.rint(strain.frequencies[: high + 1] * strain.duration).astype(int)
        bins = bins[bins < SAMPLE_RATE * strain.duration - strain.duration]
        padded = np.zeros((len(strain.filters), round(strain.duration * SAMPLE_RATE)), dtype=complex)
        padded[:, bins] = strain.filters[:, : len(bins)]
        sample_indices = round((last + 0.25) * SAMPLE_RATE) - np.arange(self._size)
        cropped = np.zeros((len(padded), self._size), dtype=complex)
        cropped[:, sample_indices % self._size] = fft.fft(padded)[:, sample_indices % padded.shape[1]]

        coarse_bins, starts = np.unique(np.ceil(bins * duration / strain.duration), return_index=True)
        self._bins = coarse_bins.astype(int)
        self._filters = fft.ifft(cropped)[:, self._bins]
        self._weights = np.add.reduceat(strain.weights[:, : len(bins)], starts, axis=1)
        # Some waveforms' time origin depends on the last frequency requested.
        frequencies = np.minimum(self._bins / duration, strain.frequencies[-1])
        self._waveform = Waveform(priors.source, np.union1d(frequencies, strain.frequencies[-1]))
        start, end = first - search.TIME_MARGIN, last + search.TIME_MARGIN
        self._samples = np.rint(np.arange(start * SAMPLE_RATE, end * SAMPLE_RATE)).astype(int)
        sensitivities = strain.inspiral_power.sum(axis=1)
        self._max_delays = search.count_delay_samples(strain, sensitivities, 1 / SAMPLE_RATE)

    def maximize_power(self, binaries: Columns) -> Array:
        """(2, n): the maximum coincident sum of squared SNRs, and its time at the loudest detector."""
        batches = range(0, len(binaries["mass_1"]), BATCH_SIZE)
        results = [self._filter_batch(select_rows(binaries, slice(row, row + BATCH_SIZE))) for row in batches]
        return np.hstack([np.empty((2, 0)), *results])

    def _filter_batch(self, binaries: Columns) -> Array:
        templates = self._waveform.compute_face_on(binaries)[:, : len(self._bins)]
        norms = np.sqrt(self._weights @ np.abs(templates.T) ** 2 + 1e-30)
        spectra = np.zeros((*norms.shape, self._size), dtype=np.complex64)
        spectra[..., self._bins] = self._filters[:, None] * templates / norms[..., None]
        powers = np.abs(fft.fft(spectra, overwrite_x=True)[..., self._samples]) ** 2
        total = search.sum_coincident_powers(powers, self._max_delays)
        peaks = search.find_coincidence_peak(powers, total, self._max_delays)
        return np.array([total.max(axis=1), self._samples[peaks] / SAMPLE_RATE])
