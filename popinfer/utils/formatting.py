"""Formatting of numbers, exceptions and user text for display."""

import math
from collections.abc import Sequence

from popinfer.utils.errors import UserError


def make_printable(text: object, limit: int | None = None) -> str:
    """`text` on one line, with control characters escaped, truncated to `limit` characters."""
    line = "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )
    if limit is None or len(line) <= limit:
        return line
    # Long labels, such as paths, often differ only at their ends.
    return f"{line[: limit // 2]}…{line[-((limit - 1) // 2) :]}"


def join_with_and(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else f"{error!r}."


def format_number(value: float, width: float = 0.0) -> str:
    """`value`, with the decimals that give an interval of `width` two or three significant figures."""
    if not math.isfinite(value):
        return "–"
    if not (math.isfinite(width) and width > 0):
        return f"{value:.10g}" if abs(value) >= 1e4 else f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(width / 2.5))
    if (decimals > 6 and abs(value) < 1e-3) or decimals < -3:
        return f"{value:.3e}"
    return f"{value:z.{min(max(decimals, 0), 12)}f}"


def choose_offset(low: float, high: float) -> float:
    """An integer to subtract from a range that is narrow relative to its values (a GPS time); else 0."""
    return float(round(low)) if abs(low) > 1e4 * max(high - low, 1) else 0.0


def format_offset(offset: float) -> str:
    return f" {'−' if offset > 0 else '+'} {abs(offset):.0f}" if offset else ""


def format_with_errors(low: float, median: float, high: float) -> str:
    upper, lower = (format_number(error, high - low) for error in (high - median, median - low))
    return f"{format_number(median, high - low)} +{upper} −{lower}" if math.isfinite(median) else "–"


def format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return "–"
    return "< 1e-10" if p_value < 1e-10 else f"{p_value:.2g}"
