"""Units, labels and descriptions of the standard quantities, for results that declare none."""

import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from popinfer.plugin.base import ParameterMetadata

_UNITS = {
    "solMass": (
        "mass mass_1 mass_2 mass_1_source mass_2_source chirp_mass chirp_mass_source total_mass "
        "total_mass_source max_mass mmin mmax mpp sigpp delta_m"
    ),
    "km": "radius radius_1 radius_2 radius_1p4 radius_2p0",
    "MeV/fm3": "pressure_2nsat",
    "1/fm3": "central_density_1p4 central_density_max",
    "Mpc": "luminosity_distance",
    "km/s/Mpc": "H0",
    "rad": "ra dec psi phase theta_jn iota tilt_1 tilt_2 phi_12 phi_jl",
    "s": "geocent_time",
    "log10(dyn/cm2)": "log_p1",
    "dyn/cm2": "pressure",
    "g/cm3": "density energy_density",
    "1/(Gpc3 yr)": "rate",
}
UNITS = {name: unit for unit, names in _UNITS.items() for name in names.split()}

_DISPLAY_UNITS = {
    "1": "",
    "solMass": "M☉",
    "log10(dyn/cm2)": "dyn/cm²",
    "dyn/cm2": "dyn/cm²",
    "g/cm3": "g/cm³",
    "MeV/fm3": "MeV/fm³",
    "1/fm3": "fm⁻³",
    "1/(Gpc3 yr)": "Gpc⁻³ yr⁻¹",
}

DESCRIPTIONS = {
    "H0": "Hubble constant",
    "radius_1p4": "radius at 1.4 M☉",
    "radius_2p0": "radius at 2 M☉",
    "pressure_2nsat": "pressure at twice the saturation density",
    "central_density_1p4": "central baryon density at 1.4 M☉",
    "central_density_max": "central baryon density at the maximum mass",
    "lambda_1p4": "tidal deformability at 1.4 M☉",
    "max_mass": "maximum mass of a non-rotating star",
    "lambda_tilde": "binary's tidal deformability",
    "log_p1": "log₁₀ pressure at density 10^14.7 g/cm³",
    **{f"cs2_{node}": f"c_s²/c² at node {node}" for node in range(1, 6)},
    "transition_density": "onset of the phase transition, in saturation densities",
    "transition_width": "width of the phase transition, in saturation densities",
    "chirp_mass": "in the detector frame",
    "mass_1": "in the detector frame",
    "mass_2": "in the detector frame",
    "chi_eff": "effective aligned spin",
    "chi_p": "effective precessing spin",
    "theta_jn": "inclination",
    "alpha_chi": "α of the spins' Beta distribution",
    "beta_chi": "β of the spins' Beta distribution",
    "xi_spin": "fraction of spins near alignment",
    "sigma_spin": "σ of cos(tilt) for nearly aligned spins",
    "mmin": "population's lowest mass",
    "mmax": "population's highest mass",
    "lam": "fraction in the mass peak",
    "mpp": "centre of the mass peak",
    "sigpp": "width of the mass peak",
    "delta_m": "width of the low-mass taper",
    "lamb": "power-law index of the rate in 1 + z",
    "rate": "merger rate",
}

_LABELS = {
    "H0": "H_{0}",
    "radius_1p4": "R_{1.4}",
    "radius_2p0": "R_{2.0}",
    "pressure_2nsat": "p(2 n_{sat})",
    "central_density_1p4": "n_{c,1.4}",
    "central_density_max": "n_{c,max}",
    "lambda_1p4": "Λ_{1.4}",
    "max_mass": "M_{max}",
    "log_p1": "log_{10} p_{1}",
    "lambda": "Λ",
    "lambda_tilde": "Λ̃",
    "chirp_mass": "chirp mass",
    "mass_ratio": "mass ratio",
    "luminosity_distance": "distance",
    "chi_eff": "χ_{eff}",
    "chi_p": "χ_{p}",
    "theta_jn": "θ_{JN}",
    "alpha_chi": "α_{χ}",
    "beta_chi": "β_{χ}",
    "mu_chi": "μ_{χ}",
    "sigma_chi": "σ_{χ}",
    "probability_density": "probability density",
    "cumulative_fraction": "cumulative fraction",
    "density": "rest-mass density",
    "energy_density": "energy density",
    "sound_speed_squared": "c_{s}²/c²",
    "eos_index": "equation of state",
    "events": "number of events",
    **{f"lambda_{star}": f"Λ_{{{star}}}" for star in "12"},
    **{f"a_{star}": f"spin a_{{{star}}}" for star in "12"},
    **{f"cos_tilt_{star}": f"cos(tilt_{{{star}}})" for star in "12"},
    **{f"mass_{star}_source": f"source mass m_{{{star}}}" for star in "12"},
}

# Names whose meaning depends on the model: (a parameter that identifies the model, label, description).
_MODEL_DEPENDENT_NAMES = {
    "mu_chi": ("alpha_chi", "μ_{χ}", "mean spin magnitude"),
    "sigma_chi": ("alpha_chi", "σ²_{χ}", "variance of the spin magnitude"),
    "alpha": ("mmin", "alpha", "primary mass follows m^(−alpha)"),
    "beta": ("mmin", "beta", "mass ratio follows q^beta"),
}

EOS_SPECIFIC_NAME = re.compile(r"gamma_\d+")
"""Names whose meaning differs between families of equations of state."""

CALIBRATION_NAME = re.compile(r"recalib_\w+")
"""The detectors' calibration errors, which tables and default plots omit."""

PRIMARY_PARAMETERS = ("radius_1p4", "lambda_1p4", "max_mass", "H0")
"""The first rows of a method's table, if present."""

MAJOR_SOURCE_PARAMETERS = tuple(
    "chirp_mass mass_ratio chi_eff chi_p lambda_tilde lambda_1 lambda_2 luminosity_distance theta_jn".split()  # noqa: SIM905
)
"""The first parameters of an event's table and corner plot."""

MINOR_SOURCE_PARAMETERS = tuple(
    "mass_1_source mass_2_source chirp_mass_source total_mass_source mass_1 mass_2 total_mass "  # noqa: SIM905
    "symmetric_mass_ratio redshift radius_1 radius_2 delta_lambda_tilde chi_1 chi_2 a_1 a_2 tilt_1 tilt_2 "
    "cos_tilt_1 cos_tilt_2 phi_12 phi_jl ra dec psi phase iota cos_theta_jn geocent_time".split()
)
"""Parameters that an event's corner plot omits by default."""


_RATE_NAME = re.compile(r"rate_(\d+p\d+)")


def name_rate(redshift: float) -> str:
    """The name of the merger rate at `redshift`, such as `rate_0p2`."""
    return f"rate_{np.format_float_positional(redshift, trim='0').replace('.', 'p')}"


def get_unit(name: str) -> str:
    """The unit of a quantity; "1" if it has none, or none is known."""
    return UNITS.get("rate" if _RATE_NAME.fullmatch(name) else name, "1")


def format_unit(stored_unit: str) -> str:
    return _DISPLAY_UNITS.get(stored_unit, stored_unit)


def get_standard_metadata(name: str, results: Sequence[Container[Any]] = ()) -> ParameterMetadata:
    """The metadata of a standard name, given each result's parameter names."""
    if has_standard_meaning(name, results):
        _, label, description = _MODEL_DEPENDENT_NAMES[name]
    elif match := _RATE_NAME.fullmatch(name):
        redshift = match[1].replace("p", ".")
        label, description = f"R_{{{redshift}}}", f"merger rate at redshift {redshift}"
    else:
        label, description = _LABELS.get(name, name), DESCRIPTIONS.get(name, "")
    return ParameterMetadata(label, get_unit(name), description)


def has_standard_meaning(name: str, results: Sequence[Container[Any]]) -> bool:
    """Whether an ambiguous name has its built-in model's meaning in every result that contains it."""
    matching = [names for names in results if name in names]
    return (
        name in _MODEL_DEPENDENT_NAMES
        and bool(matching)
        and all(_MODEL_DEPENDENT_NAMES[name][0] in names for names in matching)
    )
