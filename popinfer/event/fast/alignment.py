"""Time shifts that align waveforms, so that one bank of arrival times is valid for all of them."""

import numpy as np

from popinfer.event.strain import compute_phasors
from popinfer.utils.arrays import Array


class Aligner:
    """Finds the time shift that maximises the match of a waveform ratio with `target`."""

    def __init__(self, nodes: Array, power: Array, target: Array) -> None:
        self._angular = 2 * np.pi * nodes
        self._target_phasors = np.exp(-1j * np.angle(target))
        self._power = np.maximum(power, 0) * np.abs(target) ** 2
        self._slope_weights = self._fit_slope_weights(self._power)
        self.bandwidth = float(np.sqrt(np.cov(self._angular, aweights=self._power)))
        """rad/s. The error in arrival time is 1 / (bandwidth × SNR)."""
        # A long shift is unwrapped on the dense low-frequency nodes; at high ones the phase can wrap.
        cumulative = np.cumsum(self._power) / self._power.sum()
        counts = np.maximum(np.searchsorted(cumulative, [0.1, 0.95]), 3)
        self._step_weights = [
            np.cumsum(self._fit_slope_weights(self._power[:n])[::-1])[-2::-1] for n in counts
        ]

    def _fit_slope_weights(self, weights: Array) -> Array:
        """Their dot product with the first phases is the least-squares slope in angular frequency."""
        angular = self._angular[: len(weights)]
        centred = angular - weights @ angular / weights.sum()
        return weights * centred / (weights @ centred**2)

    def align(self, ratios: Array, guesses: Array) -> tuple[Array, Array]:
        """The shifted ratios, and their lags, from `guesses` of the lags that are accurate to 0.05 s."""
        rotated, lags = ratios * self._target_phasors, guesses.copy()
        for weights in self._step_weights:
            count = len(weights) + 1
            shifted = rotated[:, :count] * compute_phasors(-np.outer(lags, self._angular[:count]))
            lags -= np.angle(shifted[:, 1:] * shifted[:, :-1].conj()) @ weights
        for _ in range(3):
            shifted = rotated * compute_phasors(-np.outer(lags, self._angular))
            match = shifted @ self._power / self._power.sum()
            lags -= np.clip((shifted @ self._slope_weights / np.where(match, match, 1)).imag, -1e-3, 1e-3)
        return ratios * np.exp(1j * np.outer(lags, self._angular)), lags
