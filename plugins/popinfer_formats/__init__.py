"""Readers of posterior-sample and injection files. Each format has a module and an entry in `_READERS`."""

from popinfer import Registration, hookimpl

_READERS = {
    "bilby": ("bilby_results:Bilby", "bilby results in JSON or HDF5, with their priors"),
    "gwtc-1": ("gwtc1:Gwtc1", "The GWTC-1 release of posterior samples"),
    "hdf5": ("plain_hdf5:PlainHdf5", "HDF5 with a dataset for each column, for one event or many"),
    "lalinference": ("lalinference:LalInference", "LALInference posterior samples, as text or HDF5"),
    "lvk-injections": ("lvk_injections:LvkInjections", "The LVK's search-sensitivity injections, O1 to O4"),
    "netcdf": ("netcdf:NetCdf", "netCDF from xarray, ArviZ or GWInferno"),
    "pesummary": ("pesummary_metafile:PeSummary", "PESummary metafiles, as released since GWTC-2"),
    "popinfer": ("popinfer_results:EventResult", "Event results of popinfer, with their priors"),
    "pycbc": ("pycbc_inference:PyCbc", "PyCBC Inference posterior files"),
    "table": ("text_table:TextTable", "Text tables, plain or gzipped, and .npy and .npz files"),
}


@hookimpl
def popinfer_plugins() -> list[Registration]:
    return [
        Registration("reader", name, f"{__name__}.{target}", summary)
        for name, (target, summary) in _READERS.items()
    ]
