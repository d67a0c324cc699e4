"""The detectors' noise curves and response to a wave. Directions are in the Earth-fixed frame."""

from collections.abc import Mapping
from typing import Annotated, Any

import lal
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator

from popinfer.event import inspiral
from popinfer.event.noise import NoiseCurve
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError, make_unknown_name_error

# I1 is LIGO-India; E1 to E3 are the Einstein Telescope.
SITES = ("H1", "L1", "V1", "K1", "I1", "E1", "E2", "E3")
DEFAULT_TIME = 1_502_541_682.0
"""The default GPS time of a simulated event: 17 August 2027."""
EARTH_ROTATION_RATE = 7.2921158553e-5  # rad/s


def normalize_detector_keys(table: Any) -> Any:
    """Validate the detector names in the keys of `table`, and sort them as in `SITES`."""
    if not isinstance(table, Mapping):
        return table
    normalized = {str(name).upper(): value for name, value in table.items()}
    for name in normalized.keys() - SITES:
        raise make_unknown_name_error("detector", name, SITES)
    if len(normalized) < len(table):
        raise UserError("a detector is named twice. Remove one.")
    return {name: normalized[name] for name in SITES if name in normalized}


Detectors = Annotated[dict[str, NoiseCurve], BeforeValidator(normalize_detector_keys)]
"""The type of a config's [detectors] table."""


def compute_sidereal_angle(time: ArrayLike) -> Array:
    """Greenwich mean sidereal time (rad) at GPS times within a day or so of each other."""
    times = np.asarray(time, dtype=float)
    first = int(times.flat[0])
    return lal.GreenwichMeanSiderealTime(first) % (2 * np.pi) + EARTH_ROTATION_RATE * (times - first)


def compute_directions(longitude: Array, dec: Array) -> Array:
    """Unit vectors (3, n) toward the source. The longitude is right ascension minus sidereal time."""
    radius = np.cos(dec)
    return np.array(np.broadcast_arrays(radius * np.cos(longitude), radius * np.sin(longitude), np.sin(dec)))


def compute_circular_amplitudes(cos_inclination: Array, psi: Array) -> tuple[Array, Array]:
    """The right- and left-handed parts of a quadrupole wave; (1, 0) for a face-on binary."""
    rotation = np.exp(2j * psi) / 4
    return (1 + cos_inclination) ** 2 * rotation, (1 - cos_inclination) ** 2 * rotation.conj()


def compute_responses(patterns: Array, right: Array, left: Array) -> Array:
    """The factor by which each detector multiplies the face-on waveform, from its two circular `patterns`."""
    return right * patterns[0] + left * patterns[1]


class Network:
    def __init__(self, detectors: Mapping[str, NoiseCurve]) -> None:
        if not detectors:
            raise UserError('[detectors] is empty. Add a detector, such as H1 = "aplus".')
        self.names = tuple(detectors)
        self.curves = dict(detectors)
        sites = [lal.cached_detector_by_prefix[name] for name in self.names]
        self.positions = np.array([site.location for site in sites]) / lal.C_SI
        """(detector, 3), in light-seconds."""
        self._tensors = np.array([site.response for site in sites], dtype=float)

    def compute_psds(self, frequencies: Array) -> Array:
        """(detector, frequency)"""
        return np.array([curve.compute_psd(frequencies) for curve in self.curves.values()])

    def limit_band(self, high: float) -> float:
        """The default maximum frequency `high`, lowered if a noise curve ends below it."""
        return min(curve.limit_band(high) for curve in self.curves.values())

    def compute_delays(self, directions: Array) -> Array:
        """Arrival times (detector, n) relative to the geocentre."""
        return -self.positions @ directions

    def compute_patterns(self, directions: Array) -> Array:
        """F₊ + i F× at polarisation angle zero, (detector, n)."""
        x, y, z = directions
        cos_dec = np.sqrt(x**2 + y**2) + 1e-300
        # West on the sky, plus i times north.
        helicity = np.array([y - 1j * x * z, -x - 1j * y * z, 1j * cos_dec**2]) * (1 / cos_dec)
        rows, columns = np.triu_indices(3)
        tensors = self._tensors[:, rows, columns] * np.where(rows == columns, 1, 2)
        return (tensors @ (helicity[rows] * helicity[columns]).view(float)).view(complex)

    def compute_circular_patterns(self, directions: Array) -> Array:
        """The responses to a right- and a left-handed wave at polarisation angle zero, (2, detector, n)."""
        patterns = self.compute_patterns(directions)
        return np.array([patterns.conj(), patterns])

    def compute_rotating_patterns(
        self, longitude: Array, dec: Array, frequencies: Array, lead_times: Array
    ) -> Array:
        """The circular patterns (2, detector, n, frequency), each at its lead time before the merger.

        They include the phase of the change in the detector's delay, which is the Doppler shift.
        """
        earlier = longitude[:, None] + EARTH_ROTATION_RATE * lead_times
        directions = compute_directions(earlier, dec[:, None]).reshape(3, -1)
        shape = len(self.names), *earlier.shape
        changes = self.compute_delays(directions).reshape(shape)
        changes -= self.compute_delays(compute_directions(longitude, dec))[..., None]
        patterns = self.compute_circular_patterns(directions).reshape(2, *shape)
        return np.asarray(patterns * np.exp(-2j * np.pi * frequencies * changes))

    def project(self, sources: Columns) -> tuple[Array, Array]:
        """Responses and delays, each (detector, n), given ra, dec, theta_jn, psi and geocent_time."""
        longitude = sources["ra"] - compute_sidereal_angle(sources.get("geocent_time", DEFAULT_TIME))
        directions = compute_directions(longitude, sources["dec"])
        amplitudes = compute_circular_amplitudes(np.cos(sources["theta_jn"]), sources["psi"])
        responses = compute_responses(self.compute_circular_patterns(directions), *amplitudes)
        return responses, self.compute_delays(directions)

    def optimal_snr(self, sources: Columns, minimum_frequency: float, maximum_frequency: float) -> Array:
        """The network's SNR (n,) for the leading-order inspiral, up to the last stable orbit.

        `sources` holds mass_1, mass_2 and luminosity_distance, with the angles of `project`.
        """
        f = np.geomspace(minimum_frequency, maximum_frequency, 4000)
        power = np.cumsum(f ** (-7 / 3) * np.gradient(f) / self.compute_psds(f), axis=1)
        total_mass = (sources["mass_1"] + sources["mass_2"]) * lal.MTSUN_SI
        eta = sources["mass_1"] * sources["mass_2"] * (lal.MTSUN_SI / total_mass) ** 2
        isco_frequency = inspiral.isco_frequency(sources["mass_1"] + sources["mass_2"])
        power_to_isco = np.array([np.interp(isco_frequency, f, row, left=0) for row in power])
        distance = sources["luminosity_distance"] * 1e6 * lal.PC_SI / lal.C_SI
        scale = 5 / 6 * np.pi ** (-4 / 3) * eta * total_mass ** (5 / 3) / distance**2
        return np.sqrt(scale * (np.abs(self.project(sources)[0]) ** 2 * power_to_isco).sum(axis=0))
