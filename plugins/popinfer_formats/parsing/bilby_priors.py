"""Convert bilby's stored priors to the config's notation. An unparsable prior fails only when it is used."""

import re
from collections.abc import Mapping
from typing import Any

MAX_LENGTH = 5000
_IGNORED_ARGUMENTS = ("name", "latex_label", "boundary")
_COSMOLOGY_METADATA = ("name", "meta", "cosmology")
# An astropy quantity in a cosmology's default units, as repr or str prints it. Any other unit fails to parse.
_QUANTITY = re.compile(
    r"(?<==)(?:<Quantity )?([-+.\de]+|\[[-+.\de, ]*\])(?: (?:km / \(Mpc s\)|K|eV|redshift)>?|>)(?=[,)])"
)
_NUMPY_NUMBER = re.compile(r"np\.(?:float|int)\d+\(([^()]*)\)")
_IGNORED_ARGUMENT_TEXT = re.compile(r"""latex_label=('[^']*'|"[^"]*"|None),? ?|, num_interp=\w+""")
_DISTANCE_UNIT = re.compile(r"unit=(?:Unit\()?['\"]?([kG]pc)")


def clean_repr(text: str) -> str:
    """A prior's repr, without the parts that are not valid Python."""
    if unit := _DISTANCE_UNIT.search(text):
        return f"DistanceIn{unit[1]}()"
    plain = _NUMPY_NUMBER.sub(r"\1", _IGNORED_ARGUMENT_TEXT.sub("", text[:MAX_LENGTH]))
    return _QUANTITY.sub(lambda match: re.sub(r"(?<=[\d.])[ ,]+(?=[-\d])", ", ", match[1]), plain)


def convert_json(priors: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: clean_repr(prior if isinstance(prior, str) else _to_notation(prior))
        for name, prior in priors.items()
        if not name.startswith("__")
    }


def _to_notation(value: Any) -> str:
    if not isinstance(value, dict):
        return repr(value)
    if value.get("__astropy_quantity__"):
        return f"{_to_notation(value['value'])} {value.get('unit') or ''}".strip()
    if value.get("__array__"):
        return repr(value["content"])
    if value.get("__astropy_unit__"):
        return repr(value["unit"])
    if "H0" in value:
        parameters = {k: v for k, v in value.items() if k not in _COSMOLOGY_METADATA and k[:2] != "__"}
        return _format_call(_get_cosmology_class(value), parameters)
    arguments = {key: item for key, item in value.get("kwargs", {}).items() if key not in _IGNORED_ARGUMENTS}
    return _format_call(value.get("__name__"), arguments)


def _get_cosmology_class(encoded: Mapping[str, Any]) -> str:
    """From bilby's encoding since 2.5 or its earlier one; for a plain dict, inferred as bilby does."""
    cosmology = encoded.get("cosmology", encoded)
    name = cosmology.get("__name__") if isinstance(cosmology, dict) else cosmology
    return name or f"{'' if 'Ode0' in encoded else 'Flat'}{'w' if 'w0' in encoded else 'Lambda'}CDM"


def _format_call(name: str | None, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={_to_notation(item)}' for key, item in arguments.items())})"
