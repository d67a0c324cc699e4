"""Relative binning: the likelihood from a waveform's ratio to a reference, at about a hundred frequencies."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.interpolate import BSpline, make_interp_spline
from scipy.sparse.linalg import splu

from popinfer.event import inspiral
from popinfer.event.fast.alignment import Aligner
from popinfer.event.network import (
    compute_circular_amplitudes,
    compute_directions,
    compute_responses,
    compute_sidereal_angle,
)
from popinfer.event.parameters import as_columns
from popinfer.event.strain import Strain, compute_shift_phasors
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array, Columns

BLOCK_SIZE = 512
FINE_SPACING = 2.0  # Hz, between the nodes on which time shifts are applied
TIME_STEP = 1 / 16384
MAX_PHASE_STEP = 1.6  # rad between nodes, at which a spline's error is about 1% of a ratio
PEAK_OFFSETS = np.linspace(-7, 7, 19)  # in standard errors of the arrival time
MIN_PEAK_POWER = 20.0  # the squared SNR from which a detector's peak is attributed to the signal
MIN_NORM = 1e-30  # prevents division by zero for a waveform that vanishes
TIME_HALF_WIDTH = 0.045  # s around the loudest arrival; the longest light travel time is 0.039 s


class Reference(NamedTuple):
    binary: dict[str, float]
    time: float
    """The arrival time at the loudest detector, relative to the trigger."""
    time_half_width: float = TIME_HALF_WIDTH
    """The half-width of the grid of arrival times around `time`."""


class Ratios(NamedTuple):
    """Waveforms divided by the reference, each shifted in time to minimise its phase variation."""

    values: Array
    """(n, node)"""
    lags: Array
    """The arrival time of each original waveform minus that of the shifted one."""
    norms: Array
    """⟨h|h⟩ (n, detector), face-on at 1 Mpc."""


class OverlapTable:
    """`grid` is (detector, time, node): a ratio's overlap with the strain is its product with these."""

    def __init__(self, times: Array, grid: Array) -> None:
        self._times, self.grid = times, grid

    @functools.cached_property
    def splines(self) -> list[BSpline]:
        """Interpolants in time of each detector's `grid`."""
        return [make_interp_spline(self._times, table) for table in self.grid]

    @functools.cached_property
    def _coefficients(self) -> Array:
        return np.vstack([spline.c for spline in self.splines])

    def compute_kernels(self, responses: Array, arrivals: Array) -> Array:
        """(n, node): a ratio's coherent overlap at 1 Mpc is its product with one.

        `arrivals` are (detector, n). `responses` are too, or (detector, n, node) if they vary with frequency.
        """
        parts = zip(responses, self.splines, arrivals, strict=True)
        if responses.ndim == 3:
            return np.sum([factors * spline(times) for factors, spline, times in parts], axis=0)
        bases = [
            BSpline.design_matrix(times, spline.t, 3, extrapolate=True).multiply(factor[:, None])
            for factor, spline, times in parts
        ]
        return sparse.hstack(bases, format="csr") @ self._coefficients


class BinnedLikelihood:
    """Ratios are interpolated by cubic splines. `resolution` multiplies the number of nodes."""

    def __init__(self, strain: Strain, waveform: Waveform, reference: Reference, resolution: float) -> None:
        self.strain, self.full_waveform, self.reference = strain, waveform, reference
        frequencies = strain.frequencies
        (template,) = waveform.compute_face_on(as_columns(reference.binary))
        self.carrier = carrier = make_carrier(frequencies, template)
        rows = _select_node_indices(resolution * (4 * np.log(frequencies) + 2.2 * np.sqrt(frequencies)))
        self.nodes = frequencies[rows]
        # One node is paired with its neighbour on the full grid; their phase difference gives any lag.
        power = np.cumsum(strain.weights.sum(axis=0) * np.abs(template) ** 2)[rows]
        self._probe = int(np.searchsorted(power, power[-1] / 2).clip(1, len(rows) - 2))
        self.probed_indices = np.insert(rows, self._probe + 1, rows[self._probe] + 1)
        self.waveform = Waveform(waveform.source, frequencies[self.probed_indices])
        self._inverse_carrier = 1 / carrier[self.probed_indices]

        spacing = FINE_SPACING * TIME_HALF_WIDTH / reference.time_half_width
        fine_count = np.sqrt(resolution) * (50 * np.log(frequencies) + frequencies / spacing)
        self._fine = fine = frequencies[_select_node_indices(fine_count)]
        self._to_fine, self._to_nodes = (
            _SplineProjector(frequencies, fine),
            _SplineProjector(fine, self.nodes),
        )
        self.power = self.project_weights(np.abs(carrier) ** 2)
        """(detector, node): the product of these with a ratio's squared magnitude is its norm."""

        step = TIME_STEP / min(np.sqrt(resolution), 1.5)
        self._offsets = np.arange(-reference.time_half_width, reference.time_half_width, step)
        self.times = reference.time + self._offsets
        """Arrival times of shifted waveforms, relative to the trigger."""
        self.table = self.make_overlap_table(carrier)
        self._aligner = Aligner(self.nodes, self.power.sum(axis=0), np.abs(template / carrier)[rows])
        self._peaks: tuple[Array, Array, Array] | None = None

    def rebin(self, resolution: float) -> BinnedLikelihood:
        return BinnedLikelihood(self.strain, self.full_waveform, self.reference, resolution)

    def project_weights(self, factors: Array) -> Array:
        """The inner product's weights times `factors` (frequency,), as weights (detector, node)."""
        return self._to_nodes(self._to_fine((self.strain.weights * factors).T)).T

    def make_overlap_table(self, carrier: Array) -> OverlapTable:
        time_shift = compute_shift_phasors(np.array([self.reference.time]), self.strain.frequencies)
        heterodyned = self._to_fine((self.strain.filters * (carrier * time_shift)).T).T
        shifts = compute_shift_phasors(self._fine, self._offsets)
        return OverlapTable(
            self.times, np.array([self._to_nodes(row[:, None] * shifts).T for row in heterodyned])
        )

    def compute_ratios(self, binaries: Columns) -> Ratios:
        return self.align(self.waveform.compute_face_on(binaries) * self._inverse_carrier)

    def align(self, probed: Array) -> Ratios:
        """Shift in time the ratios (n, frequency) at `probed_indices`."""
        cycles = np.angle(probed[:, self._probe] * probed[:, self._probe + 1].conj()) / (2 * np.pi)
        return self._align_with_peaks(
            *self._aligner.align(self.drop_probe(probed), cycles * self.strain.duration)
        )

    def drop_probe(self, probed: Array) -> Array:
        """The values at the nodes, from those at `probed_indices` along the last axis."""
        return np.delete(probed, self._probe + 1, axis=-1)

    def _align_with_peaks(self, values: Array, lags: Array) -> Ratios:
        """Also remove the shift that noise gives to each waveform's SNR peak."""
        norms = np.abs(values) ** 2 @ self.power.T + MIN_NORM
        if self._peaks is None:
            return Ratios(values, lags, norms)
        detectors, offsets, kernels = self._peaks
        powers = (np.abs(kernels @ values.T) ** 2 / norms.T[detectors, None]).sum(axis=0)
        shifts = offsets @ special.softmax(powers / 2, axis=0)
        return Ratios(values * np.exp(-2j * np.pi * np.outer(shifts, self.nodes)), lags - shifts, norms)

    def centre_on(self, binaries: Columns) -> Ratios:
        """Align all later ratios with the coherent mean of these binaries' ratios, and return that mean."""
        power = self.power.sum(axis=0)
        for _ in range(2):
            values = self.compute_ratios(binaries).values
            mean = np.exp(-1j * np.angle(values @ power))[None] @ values / len(values)
            self._aligner = Aligner(self.nodes, power, mean[0])
        norms = np.abs(mean) ** 2 @ self.power.T
        powers = np.abs(self.table.grid @ mean[0]) ** 2 / norms.T
        (detectors,) = np.nonzero(powers.max(axis=1) >= min(MIN_PEAK_POWER, powers.max()))
        offsets = PEAK_OFFSETS / (self._aligner.bandwidth * np.sqrt(powers[detectors].max(axis=1).sum()))
        kernels = [
            self.table.splines[index](self.times[powers[index].argmax()] + offsets) for index in detectors
        ]
        self._peaks = detectors, offsets, np.array(kernels)
        return self._align_with_peaks(mean, np.zeros(1))

    def compute_unresolved_fraction(self, binaries: Columns) -> Array:
        """The fraction of each waveform's power at frequencies where the nodes undersample its ratio."""
        values = self.compute_ratios(binaries).values
        power = np.abs(values[:, 1:]) ** 2 * np.maximum(self.power.sum(axis=0)[1:], 0) + MIN_NORM
        steps = np.abs(np.angle(values[:, 1:] * values[:, :-1].conj()))
        # After one step exceeds the limit, later steps may be aliased by multiples of 2π.
        unresolved = np.logical_or.accumulate(steps > MAX_PHASE_STEP, axis=1)
        return (power * unresolved).sum(axis=1) / power.sum(axis=1)

    def compute_patterns(self, longitude: Array, dec: Array, frequencies: Array) -> Array:
        """`Network.compute_rotating_patterns` along the reference's inspiral."""
        lead_times = inspiral.compute_lead_times(self.reference.binary, frequencies)
        return self.strain.network.compute_rotating_patterns(longitude, dec, frequencies, lead_times)

    def project(self, sources: Columns, times: Array) -> tuple[Array, Array]:
        """The response to sources whose shifted waveforms reach the geocentre `times` after the trigger.

        A ratio's overlap with the strain is its product with the kernels (n, node), and its norm is that of
        `get_norm_terms` with the gains.
        """
        network = self.strain.network
        longitude = sources["ra"] - compute_sidereal_angle(self.strain.trigger + times)
        directions = compute_directions(longitude, sources["dec"])
        amplitudes = np.array(compute_circular_amplitudes(np.cos(sources["theta_jn"]), sources["psi"]))
        if self.strain.rotates:
            patterns = self.compute_patterns(longitude, sources["dec"], self.nodes)
            responses = compute_responses(patterns, *amplitudes[..., None])
            gains = np.einsum("dnf,df->nf", responses.real**2 + responses.imag**2, self.power)
        else:
            responses = compute_responses(network.compute_circular_patterns(directions), *amplitudes)
            gains = np.abs(responses.T) ** 2
        return self.table.compute_kernels(responses, times + network.compute_delays(directions)), gains

    def get_norm_terms(self, ratios: Ratios) -> Array:
        """One for each detector, or for each node if the responses vary with frequency."""
        return np.abs(ratios.values) ** 2 if self.strain.rotates else ratios.norms

    def log_likelihood_ratio(self, sources: Columns, ratios: Ratios | None = None) -> Array:
        ratios = ratios or self.compute_ratios(sources)
        kernels, gains = self.project(sources, sources["geocent_time"] - self.strain.trigger + ratios.lags)
        distances = sources["luminosity_distance"]
        overlaps = (np.einsum("nf,nf->n", kernels, ratios.values) * np.exp(2j * sources["phase"])).real
        return (overlaps - np.vecdot(gains, self.get_norm_terms(ratios)) / distances / 2) / distances


def split_into_blocks(size: int) -> list[slice]:
    """Slices of `BLOCK_SIZE` rows, which bound the memory of ratios and kernels."""
    return [slice(start, start + BLOCK_SIZE) for start in range(0, size, BLOCK_SIZE)]


def make_carrier(frequencies: Array, reference: Array) -> Array:
    """The reference's phase with an inspiral's amplitude, so that nothing is divided by a taper."""
    amplitude = np.abs(reference) * frequencies ** (7 / 6)
    last = np.flatnonzero(amplitude > 1e-3 * amplitude.max())[-1]
    angles = np.angle(reference[last] / reference[last - 1]) * np.arange(len(frequencies) - last)
    tail = reference[last] / abs(reference[last]) * np.exp(1j * angles) * frequencies[last:] ** (-7 / 6)
    return amplitude.max() * np.concatenate([reference[:last] / amplitude[:last], tail])


def _select_node_indices(count: Array) -> Array:
    """The indices between which the increasing `count` grows by about 1, including the first and last."""
    steps = np.linspace(count[0], count[-1], max(int(count[-1] - count[0]), 12))
    return np.unique(np.searchsorted(count, steps))


class _SplineProjector:
    """Maps weights at many points to weights at few nodes, preserving the weighted sum of any spline."""

    def __init__(self, points: Array, nodes: Array) -> None:
        knots = make_interp_spline(nodes, nodes).t
        self._sums = BSpline.design_matrix(points, knots, 3, extrapolate=True).T
        self._solver = splu(BSpline.design_matrix(nodes, knots, 3).T.tocsc())

    def __call__(self, weights: Array) -> Array:
        """(point, k) → (node, k), real or complex."""
        parts = self._solver.solve(self._sums @ np.ascontiguousarray(weights).view(float))
        return np.ascontiguousarray(parts).view(weights.dtype)
