"""The detectors as the bank of sky positions sees them, with or without the Earth's rotation.

Rotation makes a detector's response a function of frequency. Its coefficients in a few orthonormal functions
enter the likelihood exactly as the responses of separate detectors do, so each is one *channel*.
"""

import numpy as np

from popinfer.event.fast.binning import BinnedLikelihood
from popinfer.utils.arrays import Array

# With x = (f / lowest frequency)^(−1/3), the Earth's angle is proportional to x⁸ and the Doppler phase to x⁵.
POWERS = np.array([0, 5, 8, 13, 16])
ANCHORS = np.array([0.15, 0.6, 0.77, 0.89, 0.98])  # the values of x at which the response is interpolated
MIN_EIGENVALUE = 1e-10  # a function with a smaller fraction of a detector's power gets no channel


class Channels:
    """For the waveform whose ratio is `reference` (node,). All channels of a detector have its norm."""

    def __init__(self, binned: BinnedLikelihood, reference: Array) -> None:
        self._binned, network = binned, binned.strain.network
        self.size = len(ANCHORS) if binned.strain.rotates else 1
        """The number of consecutive channels of each detector."""
        functions = np.ones((len(network.names), 1, len(binned.nodes)))
        if binned.strain.rotates:
            x = (binned.nodes / binned.nodes[0]) ** (-1 / 3)
            cardinal = np.linalg.solve(ANCHORS ** POWERS[:, None], x ** POWERS[:, None])
            weights = binned.power * np.abs(reference) ** 2
            weights /= weights.sum(axis=1, keepdims=True)
            eigenvalues, vectors = np.linalg.eigh((cardinal * weights[:, None]) @ cardinal.T)
            scales = np.sqrt(np.where(eigenvalues > MIN_EIGENVALUE, eigenvalues, np.inf))[..., None]
            functions = vectors.mT @ cardinal / scales
            self._projections = vectors.mT * np.nan_to_num(scales, posinf=0)
        self.overlaps = ((functions * reference) @ binned.table.grid.mT).reshape(-1, len(binned.times))
        """With the strain, as (channel, time)."""

    def compute_patterns(self, directions: Array) -> Array:
        """The response to a right- and a left-handed wave at psi = 0, as (2, channel, n)."""
        if not self._binned.strain.rotates:
            return self._binned.strain.network.compute_circular_patterns(directions)
        longitude, dec = np.arctan2(directions[1], directions[0]), np.arcsin(directions[2].clip(-1, 1))
        patterns = self._binned.compute_patterns(longitude, dec, self._binned.nodes[0] / ANCHORS**3)
        return np.asarray(self._projections @ patterns.mT).reshape(2, -1, len(dec))
