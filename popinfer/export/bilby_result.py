"""Export as a bilby result."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from popinfer.export.columns import get_parameter_columns, get_provenance
from popinfer.priors import (
    Fixed,
    Prior,
    Priors,
    StructuredPrior,
    binaries,
    distributions,
)
from popinfer.results import accessors
from popinfer.results.priors import parse_priors
from popinfer.results.storage import get_diagnostics
from popinfer.utils.bilby_import import import_bilby


def write_bilby(tree: xr.DataTree, path: Path) -> None:
    bilby = import_bilby()
    priors, columns = parse_priors(tree), get_parameter_columns(tree)
    statistics = accessors.get_sample_statistics(tree)
    # An event's likelihood and evidence are ratios to those of noise alone.
    is_noise_ratio = "log_likelihood_ratio" in statistics
    if is_noise_ratio:
        statistics["log_likelihood"] = statistics.pop("log_likelihood_ratio")
    # bilby bounds named quantities only, not formulas.
    constrained = sorted(filter(str.isidentifier, priors.constraints))
    sampled = set(priors.free) & columns.keys()
    if free := [name for name in priors.names if name in sampled]:
        stored = {name: prior for name, prior in priors.items() if priors.list_elements(name)[0] in columns}
        statistics["log_prior"] = Priors(stored).log_prob(columns)
    diagnostics = get_diagnostics(tree)
    evidence_key = "log_bayes_factor" if is_noise_ratio else "log_evidence"
    result = bilby.core.result.Result(
        label=str(tree.attrs.get("label", "popinfer")),
        sampler=str(diagnostics.get("sampler", "popinfer")),
        search_parameter_keys=free,
        fixed_parameter_keys=sorted(priors.fixed),
        constraint_parameter_keys=constrained,
        priors={name: _to_bilby_prior(priors[name], name) for name in (*priors.names, *constrained)},
        injection_parameters=accessors.get_truths(tree) or None,
        meta_data={"popinfer": get_provenance(tree) | {"priors": json.dumps(accessors.get_priors(tree))}},
        posterior=pd.DataFrame(columns | statistics),
        log_evidence_err=diagnostics.get("log_evidence_error", np.nan),
        num_likelihood_evaluations=diagnostics.get("likelihood_evaluations"),
        sampling_time=float(tree.attrs.get("seconds", 0)),
        use_ratio=is_noise_ratio,
        **{evidence_key: float(tree.attrs.get("log_evidence", np.nan))},
    )
    result.outdir = "."  # bilby writes plots there, so it must not be a path on this machine
    result.save_to_file(str(path.absolute()))
    # If it cannot write the requested format, bilby logs the error and writes a pickle.
    if (fallback := path.with_suffix(".pkl")).exists():
        fallback.unlink()
        raise OSError("bilby could not save it")


def _to_bilby_prior(prior: Prior, name: str | None = None) -> Any:
    """Convert through the fields, because bilby would evaluate a prior's text as code."""
    bilby = import_bilby()
    if isinstance(
        prior, StructuredPrior
    ):  # bilby has no equivalent that it can store, so only its range is kept
        return bilby.core.prior.Prior(name, minimum=prior.minimum, maximum=prior.maximum)
    fields: dict[str, Any] = {field.name: getattr(prior, field.name) for field in dataclasses.fields(prior)}  # type: ignore[arg-type]
    kind = type(prior).__name__
    match prior:
        case Fixed():
            kind = "DeltaFunction"
        case distributions.Gaussian() if np.isinf([prior.minimum, prior.maximum]).all():
            fields = {"mu": prior.mu, "sigma": prior.sigma}
        case distributions.Gaussian():
            kind = "TruncatedGaussian"
        case distributions.Categorical():
            fields["ncategories"] = int(prior.ncategories)
        case binaries.AlignedSpin():
            fields = {"a_prior": _to_bilby_prior(prior.a_prior), "z_prior": _to_bilby_prior(prior.z_prior)}
        case binaries.UniformComovingVolume():
            fields["cosmology"] = prior.cosmology.to_astropy()
    module = bilby.core.prior if hasattr(bilby.core.prior, kind) else bilby.gw.prior
    return getattr(module, kind)(**fields | {"name": name})
