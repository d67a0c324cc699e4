"""Result files written by popinfer."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from popinfer import Reader, Samples, UserError
from popinfer_formats.parsing import content, hdf5


class EventResult(Reader):
    """The result of an event task, with the prior that it was sampled under."""

    reads_results = True

    def recognises(self, path: Path) -> bool:
        listing = hdf5.list_root(path)
        return listing.is_netcdf and "format_version" in listing.attributes

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        import netCDF4  # slow to import, and every reader is loaded to identify a file

        with netCDF4.Dataset(path) as root:
            attributes = {key: root.getncattr(key) for key in root.ncattrs()}
        with hdf5.open_file(path) as file:
            if "posterior" not in file:
                raise UserError("it is a result without a posterior. Use the result of an event task.")
            table = hdf5.inspect_table(file["posterior"])
        name = attributes.get("event") or unquote(path.stem)
        prior = content.parse_json(attributes.get("sampling_prior", "{}").encode())
        samples = hdf5.make_samples(path, [table], frame="detector", prior=prior, attributes=attributes)
        return [replace(samples, names=[name])]
