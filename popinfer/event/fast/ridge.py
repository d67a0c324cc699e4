"""The likelihood's ridge, along which chirp mass, mass ratio, spins and Λ̃ are degenerate in phase."""

from collections.abc import Mapping

import numpy as np

from popinfer.event import inspiral
from popinfer.event.strain import Strain
from popinfer.utils.arrays import Array
from popinfer.utils.interpolation import locate_cells

PARAMETERS = ("lambda_tilde", "chi_2", "chi_1", "chirp_mass", "mass_ratio")
_STEPS = np.array([1.0, 1e-4, 1e-4, 1e-7, 1e-5])


class FisherApproximation:
    """A Gaussian approximation to the posterior over `PARAMETERS`, from the post-Newtonian phase."""

    def __init__(
        self, strain: Strain, total_mass: float, snr: float, prior_stds: Mapping[str, float]
    ) -> None:
        max_frequency = max(float(inspiral.isco_frequency(total_mass)) / 1.5, 4 * strain.frequencies[0])
        self._metric = snr * inspiral.compute_phase_metric(*strain.bin_power(0, max_frequency))
        self.prior_stds = np.maximum([prior_stds[name] for name in PARAMETERS], 1e-6 * _STEPS)

    def whiten(self, points: Array) -> Array:
        """Points (..., 5) in coordinates where the likelihood is a unit Gaussian."""
        binaries = dict(zip(PARAMETERS, points.reshape(-1, 5).T, strict=True))
        coefficients = inspiral.compute_phase_coefficients(binaries)
        return (coefficients @ self._metric).reshape(*points.shape[:-1], -1)

    def compute_jacobian(self, points: Array) -> Array:
        """The Jacobian (n, 5, coordinate) of `whiten`, per prior standard deviation."""
        steps = self.whiten(points[:, None] + np.diag(_STEPS)) - self.whiten(points)[:, None]
        return steps * (self.prior_stds / _STEPS)[:, None]

    def factor_covariance(self, jacobian: Array) -> Array:
        """The Cholesky factor of the posterior's covariance, in the parameters that `jacobian` covers."""
        size = jacobian.shape[-2]
        covariance = np.linalg.inv(jacobian @ jacobian.swapaxes(-1, -2) + np.eye(size))
        symmetric = (covariance + covariance.swapaxes(-1, -2)) / 2
        return self.prior_stds[:size, None] * np.linalg.cholesky(symmetric)


class Ridge:
    """At each mass ratio, a Gaussian over chi_2, chi_1 and chirp mass, each given the preceding ones."""

    def __init__(
        self, fisher: FisherApproximation, peak: Mapping[str, float], ratios: tuple[float, float]
    ) -> None:
        centre = np.array([peak[name] for name in PARAMETERS])
        self._ratios = np.linspace(*ratios, 200)
        points = np.column_stack([np.tile(centre[:4], (200, 1)), self._ratios])
        for _ in range(6):
            jacobian = fisher.compute_jacobian(points)[:, :4]
            factors = fisher.factor_covariance(jacobian)
            gradient = np.einsum("nip,np->ni", jacobian, fisher.whiten(centre) - fisher.whiten(points))
            gradient += ((centre - points) / fisher.prior_stds)[:, :4]
            points[:, :4] += np.einsum("nij,nkj,nk->ni", factors, factors, gradient / fisher.prior_stds[:4])
            points[:, 1:3] = np.clip(points[:, 1:3], -1, 1)
            points[:, 3] = np.clip(points[:, 3], centre[3] / 1.3, centre[3] * 1.3)
        factors = np.linalg.cholesky(np.einsum("nij,nkj->nik", factors[:, 1:], factors[:, 1:]))
        widths = np.einsum("nii->ni", factors)
        gains = np.eye(3) - np.linalg.inv(factors / widths[:, None, :])
        self._table = np.concatenate([points[:, 1:4], widths, gains.reshape(-1, 9)], axis=1)

    def interpolate(self, ratios: Array) -> tuple[Array, Array, Array]:
        """Means (n, 3), conditional widths (n, 3), and regression coefficients (n, 3, 3)."""
        position = np.interp(ratios, self._ratios, np.arange(200) * (1 - 1e-12))
        cells, fractions = locate_cells(position, len(self._table) - 1)
        rows = self._table[cells] * (1 - fractions[:, None]) + self._table[cells + 1] * fractions[:, None]
        return rows[:, :3], rows[:, 3:6], rows[:, 6:].reshape(-1, 3, 3)
