"""Strain in the frequency domain, simulated signals, and the likelihood on the full frequency grid."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from popinfer.event import inspiral
from popinfer.event.calibration import Calibration
from popinfer.event.network import (
    EARTH_ROTATION_RATE,
    Network,
    compute_directions,
    compute_responses,
    compute_sidereal_angle,
)
from popinfer.event.parameters import as_columns
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array

POST_TRIGGER_DURATION = 2.0  # s of strain


def make_frequency_grid(duration: float, low: float, high: float) -> Array:
    return np.arange(np.ceil(low * duration), np.floor(high * duration) + 1) / duration


def compute_phasors(phases: Array) -> Array:
    """exp(−i phases) in single precision, in which sine and cosine are much faster."""
    turns = phases / (2 * np.pi)
    angles = (2 * np.pi * (np.rint(turns) - turns)).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).view(np.complex64)[..., 0]


def compute_shift_phasors(rates: Array, grid: Array) -> Array:
    """exp(−2πi rate × point), shape (rate, point), as the product of two short tables. `grid` is uniform."""
    table_size = int(np.sqrt(len(grid)))
    coarse = np.exp(-2j * np.pi * np.outer(rates, grid[::table_size]))
    fine = np.exp(-2j * np.pi * np.outer(rates, grid[:table_size] - grid[0]))
    return (coarse[:, :, None] * fine[:, None, :]).reshape(len(rates), -1)[:, : len(grid)]


@dataclass(frozen=True)
class Strain:
    network: Network
    trigger: float
    """The GPS time that is the origin of times and Fourier phases."""
    duration: float
    frequencies: Array
    psds: Array
    values: Array
    """(detector, frequency), like `psds`."""
    problems: tuple[str, ...] = ()
    """Problems indicated by the data-quality and hardware-injection flags of recorded strain."""
    calibration: Calibration | None = None
    """The model and priors of the calibration errors, if the likelihood is marginalised over them."""
    rotates: bool | None = None
    """Whether signals are projected on a rotating Earth. For recorded strain it is None until the search."""

    @classmethod
    def simulate_noise(
        cls, network: Network, trigger: float, duration: float, band: Array, rng: np.random.Generator | None
    ) -> Self:
        """Gaussian noise, or zeros if `rng` is None."""
        psds = network.compute_psds(band)
        values = np.zeros(psds.shape, dtype=complex)
        if rng is not None:
            sigma = np.sqrt(np.nan_to_num(psds, posinf=0) * duration / 4)
            values = sigma * rng.standard_normal((*psds.shape, 2)).view(complex)[..., 0]
        return cls(network, trigger, duration, band, psds, values, rotates=False)

    def inject_signal(self, waveform: Waveform, source: Mapping[str, float]) -> Self:
        return replace(self, values=self.values + self.compute_signal(waveform, source))

    def is_rotation_significant(self, chirp_mass: float, snr: float) -> bool:
        """Whether the antenna patterns, which vary at twice the Earth's rate, change a signal by SNR > 1."""
        frequencies, power = self.bin_power(0, np.inf)
        time_std = np.sqrt(np.cov(inspiral.time_to_merger(chirp_mass, frequencies), aweights=power))
        return bool(snr * 2 * EARTH_ROTATION_RATE * time_std > 1)

    def drop_below(self, frequency: float) -> Self:
        """The same strain, with no weight at lower frequencies."""
        return replace(self, psds=np.where(self.frequencies < frequency, np.inf, self.psds))

    @functools.cached_property
    def weights(self) -> Array:
        """The inner product is ⟨a|b⟩ = Re Σ weights × conj(a) × b."""
        return 4 / self.duration / self.psds

    @functools.cached_property
    def filters(self) -> Array:
        """A signal's complex overlap with the strain is Σ filters × signal."""
        return self.weights * self.values.conj()

    @functools.cached_property
    def inspiral_power(self) -> Array:
        """An inspiral's squared SNR per (detector, frequency), up to a constant factor."""
        return self.weights * self.frequencies ** (-7 / 3)

    @functools.cached_property
    def cumulative_power(self) -> Array:
        """The cumulative sum of the network's `inspiral_power` over frequency."""
        return np.cumsum(self.inspiral_power.sum(axis=0))

    def bin_power(self, low: float, high: float) -> tuple[Array, Array]:
        """The centres of 300 logarithmic frequency bins, and the network's inspiral power in each."""
        edges = np.geomspace(max(low, self.frequencies[0]), min(high, self.frequencies[-1]), 301)
        total = np.interp(edges, self.frequencies, self.cumulative_power)
        return np.sqrt(edges[1:] * edges[:-1]), np.diff(total)

    def compute_signal(self, waveform: Waveform, source: Mapping[str, float]) -> Array:
        """The signal of `source` in each detector, (detector, frequency)."""
        longitude = source["ra"] - compute_sidereal_angle([source["geocent_time"]])
        directions = compute_directions(longitude, np.array([source["dec"]]))
        patterns = self.network.compute_circular_patterns(directions)
        if self.rotates:
            lead_times = inspiral.compute_lead_times(source, self.frequencies)
            arguments = longitude, np.array([source["dec"]]), self.frequencies, lead_times
            patterns = self.network.compute_rotating_patterns(*arguments)[:, :, 0]
        plus, cross = waveform.compute_polarisations(source) / (2 * source["luminosity_distance"])
        rotation = np.exp(2j * source["psi"])
        waves = (plus + 1j * cross) * rotation, (plus - 1j * cross) / rotation
        arrivals = source["geocent_time"] - self.trigger + self.network.compute_delays(directions)
        shifts = compute_shift_phasors(arrivals[:, 0], self.frequencies)
        if self.calibration:
            shifts = shifts * self.calibration.compute_factors(as_columns(source), self.frequencies)[:, 0]
        return compute_responses(patterns, *waves) * shifts

    def log_likelihood_ratio(self, waveform: Waveform, source: Mapping[str, float]) -> float:
        signal = self.compute_signal(waveform, source)
        overlap = self.filters.ravel() @ signal.ravel()
        return float((overlap - np.vdot(signal, self.weights * signal) / 2).real)
