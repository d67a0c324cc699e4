"""Decide which injections were found, from a table's search results."""

import json
import re
from collections.abc import Sequence

import numpy as np

from popinfer.catalog.names import FAR_COLUMN, canonicalize_name
from popinfer.catalog.reader import Samples
from popinfer.catalog.unused_columns import is_search_result
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

_NETWORK_SNR = re.compile(
    r"((network|net|optimal|opt|observed|obs|matched_filter|mf|phase_maximized)_)*(snr|rho)"
    r"(_(network|net|optimal|opt|observed|obs|mf))*"
)


def select_found(
    samples: Samples, far_threshold: float | None, snr_threshold: float | None
) -> tuple[Samples, str]:
    """The found rows, and a description of the cut; it is empty if every row counts as found."""
    far, snr = (samples.attributes.get(f"{name}_threshold") for name in ("far", "snr"))
    # Where every injection was searched, an SNR threshold alone replaces the file's FAR threshold.
    far = far_threshold or (None if snr is None and snr_threshold is not None else far)
    snr = snr if snr_threshold is None else snr_threshold
    results = [name for name in samples.columns if is_search_result(canonicalize_name(name))]
    cuts: dict[str, Array] = {}
    if far is not None:
        cuts |= _apply_far_cut(samples, results, far)
    if snr is not None:
        cuts |= _apply_snr_cut(samples, results, snr)
    cuts = cuts or _apply_flag_cuts(samples, results)
    if not cuts:
        if results:
            raise _make_missing_threshold_error(results)
        return samples, ""
    description, found = " or ".join(cuts), np.logical_or.reduce(list(cuts.values()))
    if not found.any():
        raise UserError(f"no injection has {description}. Loosen the threshold to match the catalogue's.")
    return samples.select_rows(np.flatnonzero(found)), description


def _make_missing_threshold_error(results: Sequence[str]) -> UserError:
    keys = [
        f"{key}_threshold = NUMBER"
        for key, pattern in (("far", FAR_COLUMN), ("snr", _NETWORK_SNR))
        if any(pattern.fullmatch(canonicalize_name(name)) for name in results)
    ]
    advice = (
        f"give the catalogue's {' or '.join(keys)}"
        if keys
        else f'give its threshold, with rename = {{ "{results[0]}" = "far" }} (per year) or "snr" (network)'
    )
    return UserError(
        f"it has the search result(s) {', '.join(results)}, so it may hold missed injections too. Under "
        f"[selection], {advice}; or, if every row was found by the catalogue's criterion, "
        f"ignore_columns = {json.dumps(results, ensure_ascii=False)}"
    )


def _load_numeric_column(samples: Samples, name: str) -> Array:
    values = np.asarray(samples.load([name])[name])
    if values.dtype.kind not in "fiub":
        raise UserError(f"its column {name!r} holds text. Write numbers; for a flag, 1 and 0.")
    return values


def _apply_far_cut(samples: Samples, results: Sequence[str], threshold: float) -> dict[str, Array]:
    """Found by any search. A blank, or one negative value such as −1, marks a missed injection."""
    names = [name for name in results if "far" in canonicalize_name(name).replace("ifar", "far").split("_")]
    if not names:
        raise UserError("it has no far or ifar column to apply far_threshold to. Remove that key.")
    passed, missed_count = [], 0
    for name in names:
        if not FAR_COLUMN.fullmatch(canonicalize_name(name)):
            raise UserError(
                f"its column {name!r} is not known to be a false-alarm rate per year. Under [selection], add "
                f'rename = {{ "{name}" = "far" }} or "ifar" if it is one, else ignore_columns = ["{name}"]'
            )
        values = _load_numeric_column(samples, name)
        if len(negative := np.unique(values[values < 0])) > 1:
            raise UserError(
                f"its column {name!r} has negative values from {negative[0]:g} to {negative[-1]:g}, so it is "
                "not a false-alarm rate. If it is a logarithm, write the rate itself, per year."
            )
        is_inverse = "ifar" in canonicalize_name(name).split("_")
        passed.append(values > 1 / threshold if is_inverse else (values >= 0) & (values < threshold))
        missed_count += int(np.count_nonzero(~(values >= 0)))
    columns = "" if names == ["far"] else f" in {' or '.join(names)}"
    remark = f" ({missed_count:,} negative or blank values count as missed)" if missed_count else ""
    return {f"FAR < {threshold:g} per year{columns}{remark}": np.logical_or.reduce(passed)}


def _apply_snr_cut(samples: Samples, results: Sequence[str], threshold: float) -> dict[str, Array]:
    names = [name for name in results if _NETWORK_SNR.fullmatch(canonicalize_name(name))]
    names = [name for name in names if canonicalize_name(name) == "snr"] or names
    if not names:
        raise UserError(
            "it has no snr column to apply snr_threshold to. Remove that key; or, if a column holds the "
            'network SNR, name it under [selection]: rename = { COLUMN = "snr" }'
        )
    if len(names) > 1:
        raise UserError(
            f"its columns {' and '.join(names)} each hold a network SNR. Under [selection], name the one "
            'that snr_threshold applies to: rename = { COLUMN = "snr" }'
        )
    column = "" if names == ["snr"] else f" in {names[0]}"
    return {f"SNR > {threshold:g}{column}": _load_numeric_column(samples, names[0]) > threshold}


def _apply_flag_cuts(samples: Samples, results: Sequence[str]) -> dict[str, Array]:
    cuts = {}
    for name in (name for name in results if canonicalize_name(name) in ("found", "detected")):
        values = _load_numeric_column(samples, name)
        if (is_blank := np.isnan(values)).any():
            raise UserError(f"injection {is_blank.argmax() + 1}: {name} is blank. Write 1 or 0 in every row.")
        cuts[f"{name} = 1"] = values > 0
    return cuts
