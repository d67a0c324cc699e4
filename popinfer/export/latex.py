"""Export as LaTeX: a macro for each median and 90% interval, and one for a table of them all."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import xarray as xr

from popinfer.results import accessors
from popinfer.results.quantities import CALIBRATION_NAME, format_unit
from popinfer.utils.formatting import format_number, make_printable

_DIGITS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
# Unicode spells "lamda" without the b. The omitted letters have no command, because they look Latin.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_REPLACEMENTS = {
    "Λ̃": r"$\tilde{\Lambda}$",
    "☉": r"$_\odot$",
    "−": "$-$",
    **{
        letter: rf"$\{name.lower() if letter.islower() else name.title()}$" for letter, name in _GREEK.items()
    },
    **{character: rf"\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_TOKEN = re.compile(r"_\{(?P<subscript>[^{}]*)\}|(?P<superscript>[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)|Λ̃|.")


def write_latex(tree: xr.DataTree, path: Path) -> None:
    """A file for `\\input`, which only defines macros. Their names begin with the result's label."""
    prefix = _make_macro_name(str(tree.attrs.get("label", "")))
    lines = [
        "% Medians with 90% intervals, by popinfer. Use \\input, and then the macros in text or in math.",
        *(["% This result is marked as not converged."] if not tree.attrs.get("converged", True) else []),
    ]
    rows, macros = [], {f"popinfer{prefix}Table"}
    for name, draws in accessors.get_finite_draws(tree, long_vectors=False).items():
        if not len(draws) or not np.ptp(draws) or CALIBRATION_NAME.fullmatch(name):
            continue
        macro = f"popinfer{prefix}{_make_macro_name(name)}"
        while not macros.isdisjoint(variants := [macro + suffix for suffix in ("", "Median", "Low", "High")]):
            macro += "X"  # names such as f_1 and f1 would share it
        macros.update(variants)
        low, median, high = accessors.compute_interval(draws)
        numbers = [
            _format_math(value, high - low) for value in (median, low, high, high - median, median - low)
        ]
        bodies = f"{{{numbers[0]}}}^{{+{numbers[3]}}}_{{-{numbers[4]}}}", *numbers[:3]
        lines += [
            rf"\newcommand{{\{key}}}{{\ensuremath{{{body}}}}}"
            for key, body in zip(variants, bodies, strict=True)
        ]
        metadata = accessors.get_metadata(name, [tree])
        value = "unconstrained" if name in accessors.get_unconstrained(tree) else rf"\{macro}"
        label, unit = escape_text(metadata.label or name), escape_text(format_unit(metadata.unit))
        # The empty group keeps a label that begins with [ or * from being an argument of the line break.
        rows.append(rf"{{}}{label} & {value} & {unit} \\")
    header = [
        r"\begin{tabular}{lcl}",
        r"\hline",
        r"parameter & median and 90\% interval & unit \\",
        r"\hline",
    ]
    lines += [rf"\newcommand{{\popinfer{prefix}Table}}{{%", *header, *rows, r"\hline", r"\end{tabular}}"]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def escape_text(text: str) -> str:
    """`text` as LaTeX that typesets it. As in plots, `_{…}` is a subscript."""

    def replace_token(match: re.Match[str]) -> str:
        if match["subscript"] is not None:
            return rf"\textsubscript{{{escape_text(match['subscript'])}}}"
        if match["superscript"]:
            return f"$^{{{match[0].translate(_SUPERSCRIPTS)}}}$"
        return _REPLACEMENTS.get(match[0], match[0])

    return _TOKEN.sub(replace_token, make_printable(text))


def _make_macro_name(name: str) -> str:
    """In camel case, with digits spelled out, because a macro's name has only letters."""
    words = re.findall(r"[A-Za-z]+|[0-9]", name)
    return "".join(_DIGITS[int(word)] if word.isdigit() else word[0].upper() + word[1:] for word in words)


def _format_math(value: float, width: float) -> str:
    mantissa, _, exponent = format_number(value, width).partition("e")
    return mantissa + (rf"\times10^{{{int(exponent)}}}" if exponent else "")
