"""Detection of one event under two names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from popinfer.utils.errors import UserError

_DESIGNATION = re.compile(r"(?<![a-z0-9])(?:gw|lvt)(\d{6})(?:[_-](\d{6}))?(?![a-z0-9])", re.IGNORECASE)
_MAX_TIME_DIFFERENCE = 1  # seconds; catalogues round the merger time differently
# UTC times of the events whose official name has a date only. Other events of those dates are distinct.
SHORT_NAME_TIMES = {
    "150914": "095045",
    "151012": "095443",
    "151226": "033853",
    "170104": "101158",
    "170608": "020116",
    "170729": "185629",
    "170809": "082821",
    "170814": "103043",
    "170817": "124104",
    "170818": "022509",
    "170823": "131358",
    "190412": "053044",
    "190425": "081805",
    "190521": "030229",
    "190814": "211039",
}


@dataclass(frozen=True)
class _Designation:
    """The GWyymmdd or GWyymmdd_hhmmss in an event's name."""

    name: str
    text: str
    time: int | None
    """Seconds since midnight, or None if unknown."""

    def is_same_event(self, other: _Designation) -> bool:
        # GW170817_a and GW170817_b are deliberate: a file name would have been reduced to GW170817.
        if self.text == other.text and self.text.isupper() and self.text not in (self.name, other.name):
            return False
        if self.time is None or other.time is None:
            return True
        return abs(self.time - other.time) <= _MAX_TIME_DIFFERENCE


def check_event_names(origins: Mapping[str, str]) -> None:
    """Raise `UserError` if two names denote one event. `origins` maps each name to its file."""
    normalized: dict[str, str] = {}
    by_date: dict[str, dict[tuple[str, bool], _Designation]] = defaultdict(dict)
    for name in origins:
        if (first := normalized.setdefault(name.strip().casefold(), name)) != name:
            _raise_duplicate(first, name, origins, "differ only in letter case or white space")
        if match := _DESIGNATION.search(name):
            date, time = match[1], match[2] or SHORT_NAME_TIMES.get(match[1])
            designation = _Designation(name, match[0], _parse_time(time) if time else None)
            for other in filter(designation.is_same_event, by_date[date].values()):
                _raise_duplicate(other.name, name, origins, "are two names of one event")
            by_date[date][match[0], match[0] == name] = designation


def _parse_time(hhmmss: str) -> int:
    return 3600 * int(hhmmss[:2]) + 60 * int(hhmmss[2:4]) + int(hhmmss[4:])


def _raise_duplicate(first: str, second: str, origins: Mapping[str, str], reason: str) -> NoReturn:
    raise UserError(
        f"{first!r} in {origins[first]} and {second!r} in {origins[second]} {reason}, so it would count "
        f"twice. Exclude one: [catalog] exclude = [{first!r}]. If they are different events, rename them "
        "in the files or with names = [...]; two real events of one day take their full names, "
        "GWyymmdd_hhmmss."
    )
