"""Export of a stored result to the format of another tool: CSV, LaTeX, bilby or popsummary."""

import filecmp
import os
import warnings
from pathlib import Path

from popinfer.export.bilby_result import write_bilby
from popinfer.export.csv_table import write_csv
from popinfer.export.latex import write_latex
from popinfer.export.popsummary_file import write_popsummary
from popinfer.results import accessors
from popinfer.results.storage import read_result
from popinfer.utils.errors import UserError, make_unknown_name_error
from popinfer.utils.files import write_atomically

_BILBY_SUFFIXES = (".json", ".hdf5", ".h5")


def export_result(result: str | Path, format: str, out: str | Path, *, force: bool = False) -> None:
    """Write a stored result to `out`, as "csv", "latex", "bilby" or "popsummary".

    A comparison can be CSV only. Without `force`, an existing file is replaced only by identical bytes.
    """
    writers = {"csv": write_csv, "latex": write_latex, "bilby": write_bilby, "popsummary": write_popsummary}
    format, out = format.casefold(), Path(out)
    if format not in writers:
        raise make_unknown_name_error("format", format, writers)
    if out.is_dir() or out.resolve() == Path(result).resolve():
        raise UserError(f"{out} is a directory, or the result itself. Give --out the name of a new file.")
    if format == "csv" and out.suffix.casefold() in (*_BILBY_SUFFIXES, ".nc", ".tex"):
        raise UserError(f"{out} has the extension of another format. End it in .csv, or choose a --format.")
    if format == "bilby" and out.suffix not in _BILBY_SUFFIXES:
        raise UserError(f"bilby infers the format from the extension. End {out} in .json or .hdf5.")
    tree = read_result(result)
    if not (accessors.get_posterior_columns(tree) or (format == "csv" and "method" in tree.dims)):
        raise UserError(f"{result} contains no posterior. Use the result of one method or one event.")
    with write_atomically(out) as partial:
        writers[format](tree, partial)
        is_identical = out.is_file() and filecmp.cmp(out, partial, shallow=False)
        if os.path.lexists(out) and not (force or is_identical):
            raise UserError(
                f"{out} exists and is not this export of {result}, so it was not modified. "
                "Choose another --out, or replace it with --force."
            )
    if not tree.attrs.get("converged", True):
        warnings.warn(f"{result} is marked as not converged, so do not trust {out}.", stacklevel=2)
