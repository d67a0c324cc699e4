"""Standard column names, their alternative spellings, units and physical ranges."""

import functools
import math
import re

import numpy as np

from popinfer.catalog.unused_columns import is_sampler_output, is_search_result, is_unused_parameter
from popinfer.tables import normalize_name
from popinfer.utils.arrays import Array

MASSES = ("mass_1", "mass_2", "chirp_mass", "total_mass")
"""The masses that have a frame: the detector frame without a suffix, and the source frame with `_source`."""

_POSITIVE = (0.0, math.inf)
_ANY = (-math.inf, math.inf)

PARAMETERS: dict[str, tuple[float, float]] = {
    **{mass + frame: _POSITIVE for mass in MASSES for frame in ("", "_source")},
    "mass_ratio": (0.0, 1.0),
    "symmetric_mass_ratio": (0.0, 0.25),
    **dict.fromkeys(
        ("redshift", "luminosity_distance", "comoving_distance", "comoving_volume", "H0"), _POSITIVE
    ),
    **dict.fromkeys(("a_1", "a_2", "chi_p"), (0.0, 1.0)),
    **dict.fromkeys(("tilt_1", "tilt_2", "theta_jn"), (0.0, math.pi)),
    **dict.fromkeys(("cos_tilt_1", "cos_tilt_2", "cos_theta_jn", "chi_1", "chi_2", "chi_eff"), (-1.0, 1.0)),
    **dict.fromkeys(("spin_1x", "spin_1y", "spin_2x", "spin_2y"), (-1.0, 1.0)),
    **dict.fromkeys(("lambda_1", "lambda_2", "lambda_tilde"), _POSITIVE),
    **dict.fromkeys(("phi_1", "phi_2", "delta_lambda_tilde", "ra", "dec"), _ANY),
}
"""The recognised source parameters, each with its physical range."""

EVENT_COLUMNS = (
    *("event", "event_name", "eventname", "gw_name", "common_name", "commonname", "source_name"),
    *("event_label", "event_id", "superevent", "superevent_id", "graceid", "event_index", "event_number"),
)
"""Columns that name each row's event, in order of preference."""
LABEL_COLUMNS = (
    *("name", "names", "id", "index", "unnamed:_0", "unnamed:_1", "level_0", "level_1"),
    *("simulation_id", "sim_id", "injection_id", "inj_id", "run", "observing_run"),
)
"""Columns that may name events, number the rows or be constant; their values determine which."""
_WEIGHTS = [
    kind + word
    for kind in ("", "sample_", "posterior_", "importance_", "mixture_")
    for word in ("weight", "weights", "wt")
]
WEIGHT_COLUMNS = (
    *_WEIGHTS,
    *(log + name for log in ("log_", "ln_", "log", "ln", "log10_") for name in (*_WEIGHTS, "w")),
)
PRIOR_COLUMNS = (
    *("prior", "ln_prior", "sampling_pdf", "pdraw", "p_draw"),
    *("lnpdraw", "ln_pdraw", "log_pdraw", "ln_p_draw", "log_p_draw"),
)
INJECTION_TOTALS = ("total_generated", "analysis_time")
_SEARCH = r"gstlal|pycbc|mbta|cwb|spiir|ias|bbh|hyperbank|broad|full|min|max|best|combined|o\d[abc]?"
FAR_COLUMN = re.compile(rf"(({_SEARCH})_)*i?far(_({_SEARCH}))*(_(per_)?(yr|year))?")
"""A false-alarm rate per year, or its inverse in years, of one search or of all."""
_UNITS = {
    **{mass + frame: "Msun" for mass in MASSES for frame in ("", "_source")},
    **dict.fromkeys(("luminosity_distance", "comoving_distance"), "Mpc"),
    **dict.fromkeys(("tilt_1", "tilt_2", "theta_jn", "phi_1", "phi_2", "ra", "dec"), "rad"),
    "comoving_volume": "Mpc3",
    "H0": "km/(s Mpc)",
    "analysis_time": "yr",
}

_PER_BODY_SPELLINGS = {
    "mass_#": "m# m_# mass# m#_detector_frame_msun m#_detector_frame m#_detector mass#_detector "
    "mass_#_detector m#_det mass#_det mass_#_det",
    "mass_#_source": "m#_source m_#_source mass#_source m#_source_frame_msun m#_source_frame srcmass# "
    "m#_src mass#_src",
    "a_#": "a# a_spin# spin#_a spin#_magnitude",
    "tilt_#": "tilt# tilt_spin# spin#_polar spin#_polar_angle",
    "cos_tilt_#": "costilt# cos_tilt#",
    "phi_#": "phi# spin#_azimuthal spin#_azimuthal_angle",
    "spin_#x": "spin#x a#x s#x",
    "spin_#y": "spin#y a#y s#y",
    "chi_#": "spin_#z spin#z a#z s#z",
    "lambda_#": "lambda#",
}
_SPELLINGS = {
    **{
        name.replace("#", i): text.replace("#", i) for name, text in _PER_BODY_SPELLINGS.items() for i in "12"
    },
    "chirp_mass": "mc mchirp chirpmass chirp_mass_detector",
    "chirp_mass_source": "mc_source mchirp_source srcmchirp",
    "total_mass": "mtotal mtot",
    "total_mass_source": "mtotal_source",
    "mass_ratio": "q",
    "symmetric_mass_ratio": "eta",
    "redshift": "z",
    "luminosity_distance": "distance dist distmpc luminosity_distance_mpc dl d_l",
    "cos_theta_jn": "costheta_jn",
    "ra": "right_ascension rightascension",
    "dec": "declination",
    "lambda_tilde": "lambdat lam_tilde",
    "chi_eff": "chieff",
    "chi_p": "chip",
    "delta_lambda_tilde": "dlambdat delta_lambda",
    "H0": "h0",
}
_ALIASES = {spelling: name for name, text in _SPELLINGS.items() for spelling in text.split()}


@functools.lru_cache(maxsize=4096)
def canonicalize_name(name: str) -> str:
    """The standard spelling of a column name: bilby's where one exists, otherwise in lower case."""
    normalized = normalize_name(name)
    return _ALIASES.get(normalized, normalized)


def is_event_column(name: object) -> bool:
    return canonicalize_name(str(name)) in EVENT_COLUMNS


def is_frameless_mass(name: str) -> bool:
    """Whether it is a mass whose name does not give its frame."""
    return canonicalize_name(name) in MASSES and "_det" not in normalize_name(name)


def get_physical_range(name: str) -> tuple[float, float]:
    return PARAMETERS.get(name, _ANY)


def is_bookkeeping(name: str) -> bool:
    """Whether a column describes the sampling or the search, so that no prior is a density over it."""
    has_role = name in (*EVENT_COLUMNS, *LABEL_COLUMNS, *WEIGHT_COLUMNS, *PRIOR_COLUMNS)
    return has_role or bool(is_sampler_output(name) or is_search_result(name))


def identify_column(label: str) -> str | None:
    """The standard name of a column, or None if it is unknown."""
    name = canonicalize_name(label)
    return name if name in PARAMETERS or is_bookkeeping(name) or is_unused_parameter(name) else None


def get_unit(name: str) -> str | None:
    """The unit that a column must have: empty for a pure number, None if popinfer does not use it."""
    if FAR_COLUMN.fullmatch(name):
        return "yr" if "ifar" in name.split("_") else "1/yr"
    return _UNITS.get(name, "" if name in PARAMETERS else None)


def is_logarithm(name: str) -> bool:
    """Whether a column of weights or densities holds their logarithm."""
    return name.startswith(("log", "ln"))


def to_natural_log(name: str, column: Array) -> Array:
    """The natural logarithm of the weights or densities in a column of that name."""
    if is_logarithm(name):
        return column * math.log(10) if name.startswith(("log10", "log_10")) else column
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(column)
