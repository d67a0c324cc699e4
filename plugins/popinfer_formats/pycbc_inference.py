"""PyCBC Inference posterior files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from popinfer import Columns, Reader, Samples, UserError
from popinfer.catalog import PARAMETERS, canonicalize_name
from popinfer_formats.parsing import hdf5

_IDENTIFYING_ATTRIBUTES = {"variable_args", "variable_params", "filetype"}
# The columns that identify the heavier body, in order of preference. PyCBC's q is mass1 / mass2.
_ORDERING_COLUMNS = (("mass1", "mass2"), ("srcmass1", "srcmass2"), ("q",))
_BODY_PREFIXES = ("mass", "srcmass", "spin", "lambda")


class PyCbc(Reader):
    """Masses are in the detector frame, and body 1 is made the heavier. The config gives the prior."""

    def recognises(self, path: Path) -> bool:
        listing = hdf5.list_root(path)
        return "samples" in listing.members and not _IDENTIFYING_ATTRIBUTES.isdisjoint(listing.attributes)

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        with hdf5.open_file(path) as file:
            file_type = hdf5.decode_text(file.attrs.get("filetype", "posterior_file"))
            table = hdf5.inspect_table(file["samples"])
        if file_type != "posterior_file" or len(table.shape) > 1:
            raise UserError("it is a sampler's raw output. Run pycbc_inference_extract_samples on it.")
        stored = hdf5.make_samples(path, [table], frame="detector")
        ordering: Sequence[str] = next((n for n in _ORDERING_COLUMNS if set(n) <= set(stored.columns)), ())
        counterparts = _find_counterparts(stored.columns) if ordering else {}

        def load(names: Sequence[str]) -> Columns:
            pairs = {name: counterparts[name] for name in names if name in counterparts}
            needed = {*names, *pairs.values(), *(ordering if pairs else ())}
            columns = dict(stored.load([name for name in stored.columns if name in needed]))
            if pairs:
                is_swapped = columns[ordering[0]] < (columns[ordering[1]] if len(ordering) == 2 else 1)
                if is_swapped.any():
                    if missing := [name for name in pairs.values() if name not in columns]:
                        raise UserError(
                            f"body 2 is the heavier in some samples, and it has no {missing[0]} to swap "
                            "with. Extract the samples again with both bodies' parameters."
                        )
                    columns |= {a: np.where(is_swapped, columns[b], columns[a]) for a, b in pairs.items()}
            if "q" in columns:
                columns["q"] = np.minimum(columns["q"], 1 / columns["q"])
            return {name: columns[name] for name in names}

        return [replace(stored, load=load)]


def _find_counterparts(columns: Sequence[str]) -> dict[str, str]:
    """For each column that describes one body, the name of the same parameter of the other body."""
    swapped = {name: name.translate(str.maketrans("12", "21")) for name in columns}
    return {
        name: other
        for name, other in swapped.items()
        if other != name
        and (other in columns or name.startswith(_BODY_PREFIXES) or canonicalize_name(name) in PARAMETERS)
    }
