"""PESummary metafiles."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from popinfer import Reader, Samples
from popinfer_formats.parsing import bilby_priors, hdf5

_TABLES = ("posterior_samples", "mcmc_chains")
_DISTANCES = ("luminosity_distance", "comoving_distance", "redshift")
_REWEIGHTED_NAME = re.compile(r"(?<!no)cosmo|comoving")
# These releases' mixed analyses store no prior, and only the file's name identifies release and form.
_PRESET_BY_FILE_NAME = {
    r"GW19\d{4}(_\d{6})?_comoving\.h5": "GWTC-2-cosmo",
    r"IGWN-GWTC2p1-.*_mixed_cosmo\.h5": "GWTC-2.1-cosmo",
    r"IGWN-GWTC2p1-.*_mixed_nocosmo\.h5": "GWTC-2.1-nocosmo",
    r"IGWN-GWTC3p0-.*_mixed_cosmo\.h5": "GWTC-3-cosmo",
    r"IGWN-GWTC3p0-.*_mixed_nocosmo\.h5": "GWTC-3-nocosmo",
    r"IGWN-GWTC4p\d-.*_PEDataRelease\.(hdf5|h5)": "GWTC-4",
}


class PeSummary(Reader):
    """A metafile's analysis, with its stored analytic priors. Masses are in the detector frame.

    The default analysis is the only one, or the release's mixture of waveforms.
    """

    def recognises(self, path: Path) -> bool:
        return "version" in hdf5.list_root(path).members and bool(self.labels(path))

    def labels(self, path: Path) -> list[str]:
        with hdf5.open_file(path) as file:
            groups = ((name, node) for name, node in file.items() if hdf5.is_group(node))
            return [name for name, group in groups if any(key in group for key in _TABLES)]

    def default_labels(self) -> Sequence[str]:
        return ("*:Mixed", "PublicationSamples")

    def read(self, path: Path, label: str | None = None) -> list[Samples]:
        with hdf5.open_file(path) as file:
            analysis = file[label]
            has_merged_chains = "posterior_samples" in analysis
            nodes = [analysis["posterior_samples"]] if has_merged_chains else analysis["mcmc_chains"].values()
            tables = list(map(hdf5.inspect_table, nodes))
            prior = _read_analytic_priors(path, analysis.get("priors/analytic"))
            is_reweighted = "meta_data/meta_data/reweighting" in analysis
        # Samples that were reweighted in distance still carry the prior of the original run.
        if is_reweighted or _REWEIGHTED_NAME.search(path.name):
            prior = {name: text for name, text in prior.items() if name not in _DISTANCES}
        for pattern, preset in _PRESET_BY_FILE_NAME.items():
            if re.fullmatch(pattern, path.name):
                prior["preset"] = preset
        return [hdf5.make_samples(path, tables, frame="detector", prior=prior)]


def _read_analytic_priors(path: Path, group: Any) -> dict[str, str]:
    names = group if hdf5.is_group(group) else []
    # Calibration has hundreds of parameters, which no population model uses.
    texts = {name: hdf5.read_text(path, group.get(name)) for name in names if not name.startswith("recalib")}
    return {name: bilby_priors.clean_repr(text) for name, text in texts.items() if text}
