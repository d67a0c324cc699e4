"""The choice of an estimator for a table that names none."""

from collections.abc import Mapping, Sequence
from typing import Any

from popinfer.population.model import PopulationModel
from popinfer.priors import Priors
from popinfer.utils.errors import UserError
from popinfer.utils.vectors import split_element_name

GRADIENT_ESTIMATOR = "nuts"
MAX_GRADIENT_FREE_PARAMETERS = 60
"""The limit of the estimators that use no gradient."""
MAX_DEFAULT_VECTOR_ELEMENTS = 12  # with more, the default estimator is the one that uses the gradient


def needs_gradient(priors: Priors) -> bool:
    """Whether there are too many parameters for the gradient-free samplers to be the better choice."""
    element_count = sum(split_element_name(name)[0] in priors.vectors for name in priors.free)
    return element_count > MAX_DEFAULT_VECTOR_ELEMENTS or len(priors.free) > MAX_GRADIENT_FREE_PARAMETERS


def name_default_estimator(
    tables: Any, models: Sequence[PopulationModel], configured_priors: Mapping[str, Any]
) -> Any:
    """A config's estimator `tables`, in which those with no plugin name `nuts` if the models are large."""
    try:
        defaults = {name: prior for model in models for name, prior in model.default_priors().items()}
        priors = Priors.over(defaults, {name: x for name, x in configured_priors.items() if name in defaults})
    except UserError:
        return tables  # the task reports it
    if not needs_gradient(priors) or not isinstance(tables, list):
        return tables
    return [
        {"plugin": GRADIENT_ESTIMATOR, **table} if isinstance(table, Mapping) else table for table in tables
    ]
