"""The priors that a stored result records."""

import numpy as np
import xarray as xr

from popinfer.priors import (
    Priors,
    VectorPrior,
    parse_structured_prior,
)
from popinfer.priors.multivariate import FixedVector
from popinfer.results import accessors
from popinfer.results.storage import get_attribute


def parse_priors(tree: xr.DataTree) -> Priors:
    specs = accessors.get_priors(tree) or get_attribute(tree, "sampling_prior", {})
    priors = {name: parse_structured_prior(text, name) for name, text in specs.items()}
    vectors = accessors.get_vectors(tree)
    for name, prior in priors.items():
        if name in vectors:
            priors[name] = VectorPrior(
                {str(dim): vectors[name][dim] for dim in vectors[name].dims[2:]}, prior
            )
        elif isinstance(prior, FixedVector):
            coords = {f"dim_{axis}": range(size) for axis, size in enumerate(np.shape(prior.values))}
            priors[name] = VectorPrior(coords, prior)
    return Priors(priors)
