"""LALInference posterior samples."""

from dataclasses import replace
from pathlib import Path

from popinfer import Reader, Samples, UserError
from popinfer_formats.parsing import content, hdf5
from popinfer_formats.text_table import TextTable


class LalInference(Reader):
    """posterior_samples.dat, or HDF5. Masses are in the detector frame; the config gives the prior."""

    def recognises(self, path: Path) -> bool:
        if hdf5.is_hdf5(path):
            return "lalinference" in hdf5.list_root(path).members
        names = set(content.read_head(path).partition(b"\n")[0].lower().split())
        return names >= {b"logl", b"logprior"} and bool(names & {b"mc", b"m1", b"mchirp"})

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        if not hdf5.is_hdf5(path):
            return [replace(samples, frame="detector") for samples in TextTable().read(path)]
        with hdf5.open_file(path) as file:
            (run,) = file["lalinference"].values()
            if "posterior_samples" not in run:
                raise UserError("it holds no posterior samples. Make them with lalinference_nest2pos.")
            table = hdf5.inspect_table(run["posterior_samples"])
            if "cycle" in table.columns and table.size and file[table.location][0]["cycle"] <= 0:
                raise UserError("it is a raw chain, with its burn-in. Use the run's posterior_samples.dat.")
        return [hdf5.make_samples(path, [table], frame="detector")]
