"""The base class of all plugins."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import ModelWrapValidatorHandler, ValidationInfo, model_validator

from popinfer.plugin import registry
from popinfer.plugin.options import Options


@dataclass(frozen=True)
class ParameterMetadata:
    """How plots, reports and exports present a parameter."""

    label: str = ""
    """The axis label, in which `_{...}` is a subscript. The default is the parameter's name."""
    unit: str = "1"
    """Such as "km" or "solMass"; "1" means dimensionless."""
    description: str = ""
    """A short phrase, shown beside the name in the report's table."""


class Plugin(Options):
    """A plugin's fields are its typed options: each is a key of its table in a config."""

    kind: ClassVar[str]
    citations: ClassVar[tuple[str, ...]] = ()
    """The references that a paper using the plugin should cite."""

    plugin: str = ""
    """The registered name."""

    def get_physical_limits(self) -> Mapping[str, tuple[float, float]]:
        """The (minimum, maximum) that each parameter can take, such as (0, 1) for a fraction.

        No prior is widened beyond them, and a posterior may peak at them. An omitted parameter is unbounded.
        """
        return {}

    def get_parameter_metadata(self) -> Mapping[str, ParameterMetadata]:
        """The label, unit and description of each parameter or derived quantity; stored with the result.

        Optional for the standard names, such as `H0` or `mmin`, that the reference of results lists.
        """
        return {}

    def load_weights(self) -> None:
        """For a plugin with a trained network: load its weights, and raise `UserError` if they are invalid.

        `popinfer.load` and every task except `train` call this after construction.
        """

    @model_validator(mode="wrap")
    @classmethod
    def _choose_class(cls, table: Any, validate: ModelWrapValidatorHandler[Any], info: ValidationInfo) -> Any:
        """If `cls` is an interface, build the registered plugin that `table` names."""
        if isinstance(table, str):
            table = {"plugin": table}
        if "kind" not in vars(cls) or not isinstance(table, Mapping):
            return validate(table)
        entry = registry.find_registration(cls.kind, table.get("plugin"))
        return entry.load().model_validate({**table, "plugin": entry.name}, context=info.context)


def find_plugins(value: Any) -> Iterator[Plugin]:
    """Every plugin nested, at any depth, in an `Options` table or in a list or dict of them."""
    if isinstance(value, Plugin):
        yield value
    if isinstance(value, Options):
        value = [getattr(value, name) for name in type(value).model_fields]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from find_plugins(item)
