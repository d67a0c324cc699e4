"""Bilby results, read as plain JSON or HDF5, because bilby's reader imports and calls what a file names."""

from pathlib import Path

import numpy as np

from popinfer import Reader, Samples, UserError
from popinfer_formats.parsing import bilby_priors, content, hdf5


class Bilby(Reader):
    """A bilby result, with its stored priors. Masses are in the detector frame."""

    def recognises(self, path: Path) -> bool:
        has_result_keys = {"search_parameter_keys", "posterior"}.issubset(hdf5.list_root(path).members)
        return has_result_keys or content.read_head(path).startswith(b"{")

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        if not hdf5.is_hdf5(path):
            return [_read_json_result(path)]
        with hdf5.open_file(path) as file:
            priors = content.parse_json(hdf5.read_text(path, file.get("priors")).encode() or b"{}")
            table = hdf5.inspect_table(file["posterior"])
        return [hdf5.make_samples(path, [table], frame="detector", prior=bilby_priors.convert_json(priors))]


def _read_json_result(path: Path) -> Samples:
    match result := content.read_json(path):
        case {"posterior": {"content": dict(stored)}}:
            columns = {
                name: np.array(values)
                for name, values in stored.items()
                if isinstance(values, list) and values and type(values[0]) in (int, float)
            }
            prior = bilby_priors.convert_json(result.get("priors") or {})
            return Samples.from_columns(columns, frame="detector", prior=prior)
    raise UserError(
        "it is JSON, but not a bilby result with samples. For a PESummary metafile, use its HDF5 form."
    )
