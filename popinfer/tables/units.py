"""Parse and convert the units in a table's header."""

import re

from popinfer.utils.errors import UserError

_BRACKETED = re.compile(r"(.*?[^\s_])[\s_]*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
_FUNCTION = re.compile(r"(?i)log|log_?10|ln|cos|sin|abs|sqrt")
_SUFFIX = re.compile(r"(?i)(.+?)(?:[\s_]+(?:in[\s_])?|\s*/\s*)(m_?sun|msol|km|[kmg]pc|deg|degrees|rad|hz)")
_SPELLINGS = {
    "": "- -- 1 none dimensionless unitless",
    "Msun": "msun m_sun msol m_sol msolar solmass solarmass solarmasses m☉ m⊙ m_☉ m_⊙ m_odot modot",
    "km": "km",
    "kpc": "kpc",
    "Mpc": "mpc",
    "Gpc": "gpc",
    "deg": "deg degree degrees °",
    "rad": "rad radian radians",
    "Hz": "hz",
    "yr": "yr year years",
    "1/yr": "1/yr /yr yr^-1 yr-1 1/year peryear",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def split_bracketed_unit(label: str) -> tuple[str, str]:
    """Split `Mass (Msun)` or `mass[Msun]` into name and unit. The unit is empty if there is none."""
    match = _BRACKETED.fullmatch(label)
    if not match or _FUNCTION.fullmatch(match[1]):
        return label, ""
    return match[1], (match[2] or match[3] or "").strip()


def split_unit(label: str) -> tuple[str, str]:
    """As `split_bracketed_unit`, and also split a suffix, as in `ra_deg` or `distance/Gpc`."""
    match = _SUFFIX.fullmatch(label)
    return (match[1], match[2]) if match else split_bracketed_unit(label)


def _normalize_unit(unit: str) -> str:
    return _UNITS.get(re.sub(r"[\s${}\\]", "", unit.casefold()), unit)


def get_unit_factor(column: object, stated: str, expected: str) -> float:
    """The factor from the `stated` unit to the `expected` one; 1 if none is stated.

    `expected` is in astropy's notation, and empty for a pure number. Mass converts to energy with c².
    """
    if (unit := _normalize_unit(stated)) in ("", expected):
        return 1.0
    from astropy import units  # slow to import, and most tables need no conversion

    try:
        return float(units.Unit(unit.replace("dyne", "dyn")).to(expected, 1.0, units.mass_energy()))
    except ValueError:
        target = expected or "a pure number"
        raise UserError(
            f"column {column!r} has the unit {stated!r}, which does not convert to {target}. "
            f"Give the values as {target}, and correct the unit in the file."
        ) from None
