"""The GWTC-1 release of posterior samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from popinfer import Columns, Reader, Samples
from popinfer_formats.parsing import hdf5

_SUFFIX = "_posterior"
_SPIN_MAGNITUDES = {"spin1": "a_1", "spin2": "a_2"}
_PRIOR = {"preset": "GWTC-1", "lambda_1": "Uniform(0, 5000)", "lambda_2": "Uniform(0, 5000)"}


class Gwtc1(Reader):
    """The GWTC-1 release, with its prior. The default analysis is Overall; for GW170817, low spin."""

    citations = ("Abbott et al. 2019, Phys. Rev. X 9, 031040 (GWTC-1)",)

    def recognises(self, path: Path) -> bool:
        has_table = any(name.endswith(_SUFFIX) for name in hdf5.list_root(path).members)
        return has_table and bool(self.labels(path))

    def labels(self, path: Path) -> list[str]:
        # The file also holds datasets of prior samples, which lack the suffix.
        with hdf5.open_file(path) as file:
            tables = [name for name in file if name.endswith(_SUFFIX)]
            return [name for name in tables if "m1_detector_frame_Msun" in hdf5.get_field_names(file[name])]

    def default_labels(self) -> Sequence[str]:
        return ("Overall*", "*lowSpin*")

    def choose_label(self, path: Path, patterns: Sequence[str]) -> str | None:
        suffixed = [p if p.endswith((_SUFFIX, "*")) else p + _SUFFIX for p in patterns]
        return super().choose_label(path, suffixed)

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        with hdf5.open_file(path) as file:
            table = hdf5.inspect_table(file[label])
        stored = hdf5.make_samples(path, [table], frame="detector", prior=_PRIOR)
        file_names = {_SPIN_MAGNITUDES.get(name, name): name for name in stored.columns}

        def load(names: Sequence[str]) -> Columns:
            columns = stored.load([file_names[name] for name in names])
            return {name: columns[file_names[name]] for name in names}

        return [replace(stored, columns=list(file_names), load=load)]
