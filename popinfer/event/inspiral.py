"""The post-Newtonian phase, for template placement and sampling coordinates, and the time to merger."""

from collections.abc import Mapping

import lal
import numpy as np

from popinfer.utils.arrays import Array, Columns

_ORDERS = np.array([0, 2, 3, 4, 5, 6, 7, 10, 12])  # twice the post-Newtonian order of each term


def time_to_merger(chirp_mass: float, frequency: Array | float) -> Array:
    return 5 / 256 * (chirp_mass * lal.MTSUN_SI) ** (-5 / 3) * (np.pi * np.asarray(frequency)) ** (-8 / 3)


def compute_lead_times(binary: Mapping[str, float], frequencies: Array) -> Array:
    """The time to merger at each frequency, to 1.5 post-Newtonian order without spins."""
    mass_1, mass_2 = binary["mass_1"], binary["mass_2"]
    total_mass, eta = mass_1 + mass_2, mass_1 * mass_2 / (mass_1 + mass_2) ** 2
    v = np.minimum(np.cbrt(np.pi * total_mass * lal.MTSUN_SI * frequencies), 0.4)  # the series fails beyond
    correction = 1 + (743 / 252 + 11 / 3 * eta) * v**2 - 32 * np.pi / 5 * v**3
    return time_to_merger(total_mass * eta**0.6, frequencies) * correction


def isco_frequency(total_mass: Array | float) -> Array:
    return 1 / (6**1.5 * np.pi * np.asarray(total_mass) * lal.MTSUN_SI)


def compute_phase_basis(frequencies: Array) -> Array:
    """(term, frequency). The waveform is proportional to exp(−i coefficients @ basis)."""
    basis = frequencies ** ((_ORDERS[:, None] - 5) / 3)
    basis[4] = np.log(frequencies)
    return np.vstack([basis, basis[5] * basis[4]])


def compute_phase_coefficients(binaries: Columns) -> Array:
    """(n, term), from chirp_mass, mass_ratio, chi_1, chi_2 and lambda_tilde."""
    q, chi_1, chi_2 = (binaries[name] for name in ("mass_ratio", "chi_1", "chi_2"))
    eta = q / (1 + q) ** 2
    chi_s, chi_a = (chi_1 + chi_2) / 2, (1 - q) / (1 + q) * (chi_1 - chi_2) / 2
    spin_spin = 79 / 8 * eta * chi_1 * chi_2 + 81 / 16 * (chi_1**2 + (q * chi_2) ** 2) / (1 + q) ** 2
    v = np.cbrt(np.pi * binaries["chirp_mass"] * lal.MTSUN_SI) * eta**-0.2  # at 1 Hz
    third_order = 173.808 - 3308.32 * eta + 44.013 * eta**2 - 98.630 * eta**3 - 6848 / 21 * np.log(4 * v)
    terms = [
        1.0,
        3715 / 756 + 55 / 9 * eta,
        -16 * np.pi + (113 - 76 * eta) / 3 * chi_s + 113 / 3 * chi_a,
        15293365 / 508032 + 27145 / 504 * eta + 3085 / 72 * eta**2 - 10 * spin_spin,
        160.591
        - 22.689 * eta
        - (323.19 - 299.51 * eta - 37.78 * eta**2) * chi_s
        - (323.19 + 15.56 * eta) * chi_a,
        third_order + np.pi * (2270 / 3 * (chi_s + chi_a) - 520 * eta * chi_s),
        953.459
        + 786.474 * eta
        - 307.698 * eta**2
        - (8250.8 - 13866 * eta) * chi_s
        - (8250.8 - 4432 * eta) * chi_a,
        -39 / 2 * binaries["lambda_tilde"],
        -3115 / 64 * binaries["lambda_tilde"],
        -6848 / 63,
    ]
    powers = np.append(_ORDERS, 6) - 5
    return np.column_stack([3 / 128 / eta * term * v**n for term, n in zip(terms, powers, strict=True)])


def compute_phase_metric(frequencies: Array, power: Array) -> Array:
    """The matrix to coordinates where distance is the RMS phase difference, minimised over time and phase."""
    sqrt_weights = np.sqrt(power / power.sum())[:, None]
    shifts, _ = np.linalg.qr(sqrt_weights * np.column_stack([np.ones_like(frequencies), frequencies]))
    basis = sqrt_weights * compute_phase_basis(frequencies).T
    return np.linalg.qr(basis - shifts @ (shifts.T @ basis)).R.T
