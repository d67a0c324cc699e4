"""One strain file, with its data-quality and hardware-injection flags: HDF5 or frames, through gwpy."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

if TYPE_CHECKING:
    from gwpy.timeseries import TimeSeries

# GWOSC's frames do not name their masks' bits. These are the names in its HDF5 files since O1.
_FRAME_BITS = {
    "DQMASK": ("DATA", "CBC_CAT1", "CBC_CAT2"),
    "INJMASK": ("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ"),
}
_HDF5_MASKS = {
    "quality/simple/DQmask": "quality/simple/DQShortnames",
    "quality/injections/Injmask": "quality/injections/InjShortnames",
}
INVALID_DATA_BITS = re.compile(r"DATA|CBC\w*_CAT1")
"""Where one of these is unset, the strain is invalid."""
# Continuous-wave and stochastic injections are stationary, so they are part of the noise.
_RELEVANT_BITS = re.compile(r"DATA|CBC\w*_CAT[12]|NO_(CBC|BURST|DETCHAR)_HW_INJ")

type Flags = dict[str, Array]
"""For each relevant bit of the masks, the GPS seconds in which it is unset."""


class Series(NamedTuple):
    start: float
    rate: float
    values: Array
    """NaN in gaps."""
    flags: Flags


def read_strain_file(detector: str, path: Path, channel: str | None, start: float, end: float) -> Series:
    """The part of a file between two GPS times."""
    with path.open("rb") as file:
        is_frame = file.read(4) == b"IGWD"
    try:
        series, flags = _read_frame(detector, path, channel) if is_frame else _read_hdf5(path, channel)
    except UserError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, TypeError) as error:
        raise UserError(
            f"cannot read the strain of {detector} from {path} ({error}). Give a frame file, or an HDF5 "
            "file from GWOSC or gwpy."
        ) from None
    site = str(series.name).partition(":")[0]
    if site != detector and len(site) == 2:
        raise UserError(f"{path} holds the strain of {site}, but is given for {detector}. Swap the files.")
    origin, rate = float(series.t0.value), round(float(series.sample_rate.value), 6)
    first, last = (int(np.clip(np.ceil((time - origin) * rate), 0, len(series))) for time in (start, end))
    values = np.array(series.value[first:last], dtype=float)
    return Series(origin + first / rate * (first < last), rate, values, flags)


def _read_frame(detector: str, path: Path, channel: str | None) -> tuple[TimeSeries, Flags]:
    # gwpy takes seconds to import, and simulated events do not need it.
    from gwpy.io.gwf import get_channel_names
    from gwpy.timeseries import TimeSeries

    channels = get_channel_names(path)
    if channel is None:
        candidates = [name for name in channels if "STRAIN" in name.upper()] or channels
        candidates = [name for name in candidates if name.startswith(f"{detector}:")] or candidates
        channel = candidates[0] if len(candidates) == 1 else None
    if channel is None or channel not in channels:
        raise UserError(
            f"{path} has the channels {', '.join(channels[:20])}. Name the one that holds the strain: "
            f'{detector} = {{ files = "FILE", channel = "NAME" }}.'
        )
    flags: Flags = {}
    for suffix, bit_names in _FRAME_BITS.items():
        for name in channels:
            if name.endswith(suffix) and name[:3] == channel[:3]:
                mask = TimeSeries.read(path, name, format="gwf")
                flags |= _decode_mask(mask.value, mask.times.value, bit_names)
    return TimeSeries.read(path, channel, format="gwf"), flags


def _read_hdf5(path: Path, channel: str | None) -> tuple[TimeSeries, Flags]:
    import h5py  # deferred with gwpy
    from gwpy.timeseries import TimeSeries

    with h5py.File(path) as file:
        if "strain/Strain" not in file:
            return TimeSeries.read(file, path=channel, format="hdf5"), {}
        series = TimeSeries.read(file, format="hdf5.gwosc")
        flags: Flags = {}
        for mask, bit_names in _HDF5_MASKS.items():
            if mask in file:
                seconds = file[mask].attrs.get("Xstart", series.t0.value) + np.arange(len(file[mask]))
                flags |= _decode_mask(file[mask][()], seconds, tuple(file[bit_names].asstr()))
    return series, flags


def _decode_mask(mask: Array, seconds: Array, bit_names: tuple[str, ...]) -> Flags:
    bits = np.nan_to_num(mask).astype(np.int64)
    return {
        name: seconds[bits >> index & 1 == 0]
        for index, name in enumerate(bit_names)
        if _RELEVANT_BITS.fullmatch(name)
    }
