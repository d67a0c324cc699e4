"""Relative binning with precession and higher modes.

At a given inclination the signal in a detector is Σ exp(i m phase) (a R_m + b L_m) over the harmonics m.
R_m and L_m are the right- and left-handed waves, and only a and b depend on the sky position and psi.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from popinfer.event.fast.binning import BinnedLikelihood, make_carrier
from popinfer.event.network import compute_directions, compute_sidereal_angle
from popinfer.event.parameters import as_columns
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import Array, Columns

POWER_NODE_COUNT = 19  # of the spline of a response's squared magnitude, if that varies with frequency
ROTATING_BAND = 6.0  # up to this multiple of the lowest frequency, a rotating response needs every node


class HarmonicRatios(NamedTuple):
    """The waves at 1 Mpc, divided by their harmonic's carrier and shifted in time as `Ratios` are."""

    values: Array
    """(n, harmonic, handedness, node)"""
    lags: Array
    products: Array
    """The waves' complex inner products, (n, channel, harmonic, handedness, harmonic, handedness).

    A channel is a detector; if its response varies with frequency, it is one spline basis function of it.
    """


class HarmonicLikelihood:
    """Adds the other harmonics and the left-handed waves to `binned`, whose nodes and alignment it uses."""

    def __init__(self, binned: BinnedLikelihood) -> None:
        self.binned, self.strain, self.times = binned, binned.strain, binned.times
        self.full_waveform = binned.full_waveform
        self.orders = np.array(binned.waveform.harmonics)
        """m of each harmonic. The first is the quadrupole, 2."""
        carriers = [binned.carrier, *map(self._make_carrier, self.orders[1:])]
        self._tables = [binned.table, *map(binned.make_overlap_table, carriers[1:])]
        self._inverse_carriers = 1 / np.array(carriers)[:, None, binned.probed_indices]
        weights = np.array([[binned.project_weights(a * b.conj()) for b in carriers] for a in carriers])
        if self.strain.calibration or self.strain.rotates:
            nodes = binned.nodes
            levels = np.geomspace(nodes[0], nodes[-1], POWER_NODE_COUNT)
            is_kept = (nodes < ROTATING_BAND * nodes[0]) & bool(self.strain.rotates)
            is_kept[np.minimum(np.searchsorted(nodes, levels), len(nodes) - 1)] = True
            self._power_indices = np.flatnonzero(is_kept)
            spline = make_interp_spline(np.log(nodes[is_kept]), np.eye(is_kept.sum()))
            weights = weights[..., None, :] * spline(np.log(nodes)).T
        self._weights = weights.reshape(len(carriers), len(carriers), -1, len(binned.nodes))

    def _make_carrier(self, order: int) -> Array:
        """By the stationary phase, harmonic m has m / 2 times the quadrupole's phase at 2 f / m."""
        frequencies = self.strain.frequencies * 2 / order
        waveform = Waveform(self.binned.waveform.source, frequencies)
        (quadrupole,) = waveform.compute_face_on(as_columns(self.binned.reference.binary))
        carrier = make_carrier(frequencies, quadrupole)
        # Unwrapped from the merger, because the early inspiral may last longer than the segment.
        steps = np.unwrap(np.angle(carrier[1:] / carrier[:-1])[::-1])[::-1]
        return np.abs(self.binned.carrier) * np.exp(0.5j * order * np.append(0, np.cumsum(steps)))

    def rebin(self, resolution: float) -> HarmonicLikelihood:
        return HarmonicLikelihood(self.binned.rebin(resolution))

    def compute_ratios(self, binaries: Columns) -> HarmonicRatios:
        probed = self.binned.waveform.compute_harmonics(binaries) * self._inverse_carriers
        is_left_handed = np.abs(probed[:, 0]).sum(axis=-1).argmax(axis=1)
        lags = self.binned.align(probed[np.arange(len(probed)), 0, is_left_handed]).lags
        shifts = np.exp(2j * np.pi * np.outer(lags, self.binned.nodes))
        values = self.binned.drop_probe(probed) * shifts[:, None, None]
        products = np.empty((len(values), self._weights.shape[2], *values.shape[1:3] * 2), dtype=complex)
        for m, k in np.ndindex(self._weights.shape[:2]):
            pairs = values[:, m, :, None] * values[:, k, None].conj()
            products[:, :, m, :, k] = np.moveaxis(np.tensordot(pairs, self._weights[m, k].T, 1), -1, 1)
        return HarmonicRatios(values, lags, products)

    def compute_norms(self, quadrupole: Array) -> Array:
        """⟨h|h⟩ in each channel, of a quadrupole wave with the ratio `quadrupole` (node,)."""
        return self._weights[0, 0].real @ np.abs(quadrupole) ** 2

    def project(self, sources: Columns, times: Array) -> tuple[Array, Array]:
        """The response to sources whose shifted waveforms reach the geocentre `times` after the trigger.

        A ratio's overlap with the strain is its product with the kernels (n, harmonic, handedness, node),
        and its norm is that of its `products` with the gains (n, channel, handedness, handedness).
        """
        network, calibration = self.strain.network, self.strain.calibration
        longitude = sources["ra"] - compute_sidereal_angle(self.strain.trigger + times)
        directions = compute_directions(longitude, sources["dec"])
        if self.strain.rotates:
            patterns = self.binned.compute_patterns(longitude, sources["dec"], self.binned.nodes)
        else:
            patterns = network.compute_circular_patterns(directions)[..., None]
        responses = patterns * np.exp(2j * np.outer([1, -1], sources["psi"]))[:, None, :, None]
        if calibration:
            responses = responses * calibration.compute_factors(sources, self.binned.nodes)
        varies = responses.shape[-1] > 1
        sampled = responses[..., self._power_indices] if varies else responses
        gains = np.einsum("pdnj,qdnj->ndjpq", sampled, sampled.conj()).reshape(len(times), -1, 2, 2)
        arrivals, responses = (
            times + network.compute_delays(directions),
            responses if varies else responses[..., 0],
        )
        kernels = [[table.compute_kernels(each, arrivals) for each in responses] for table in self._tables]
        return np.moveaxis(np.array(kernels), 2, 0), gains

    def log_likelihood_ratio(self, sources: Columns, ratios: HarmonicRatios | None = None) -> Array:
        ratios = ratios or self.compute_ratios(sources)
        kernels, gains = self.project(sources, sources["geocent_time"] - self.strain.trigger + ratios.lags)
        factors = (
            np.exp(1j * np.outer(sources["phase"], self.orders)) / sources["luminosity_distance"][:, None]
        )
        overlaps = np.einsum("nmpf,nmpf,nm->n", kernels, ratios.values, factors)
        norms = np.einsum("ncpq,ncmpkq,nm,nk->n", gains, ratios.products, factors, factors.conj())
        return (overlaps - norms / 2).real
