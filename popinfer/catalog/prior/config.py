"""The [catalog.prior] and [selection.prior] tables."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from popinfer.catalog.names import PARAMETERS, canonicalize_name
from popinfer.catalog.prior.presets import resolve_preset_name
from popinfer.plugin.options import Options
from popinfer.priors import PriorOption
from popinfer.utils.errors import UserError, make_unknown_name_error

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class PriorConfig(Options):
    """The prior that the samples were drawn with. Any other key is a parameter, with its prior."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, PriorOption] = Field(init=False)

    preset: Annotated[str, AfterValidator(resolve_preset_name)] | None = None
    """A catalogue's prior, such as GWTC-1, GWTC-3-cosmo or GWTC-3-nocosmo."""
    column: str | None = None
    """The column that holds the density; its natural logarithm if the name starts with log or ln."""
    coordinates: Names | None = None
    """The parameters that the column is a density over. By default, all that the file has."""
    override: bool | None = None
    """If a file records a different prior: true uses the config's prior, and false the file's."""

    @model_validator(mode="before")
    @classmethod
    def _check_misspelt_keys(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, Mapping) else ():
            is_name = isinstance(value, list) or (
                isinstance(value, str) and value[:1].isalpha() and "(" not in value
            )
            if is_name and key not in cls.model_fields and canonicalize_name(str(key)) not in PARAMETERS:
                raise make_unknown_name_error("key", key, cls.model_fields)
        return table

    @model_validator(mode="after")
    def _check_preset_excludes_column(self) -> Self:
        if self.preset and (self.column or self.coordinates):
            raise UserError("give a preset or a column, not both.")
        return self

    @model_validator(mode="after")
    def _check_mass_ratio_convention(self) -> Self:
        for name, prior in self.__pydantic_extra__.items():
            if canonicalize_name(name) == "mass_ratio" and prior.cdf(1.0) < 0.99:
                raise UserError(
                    f"{name} is read as the lighter mass over the heavier, so its prior must end at 1. If "
                    f'the inverse ratio was uniform from 1 to Q, write {name} = "PowerLaw(-2, 1/Q, 1)". If '
                    "the run let either body be the heavier, give the ordered samples' prior as a column."
                )
        return self

    @property
    def statement(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None and key != "override"}

    def check_names(self, columns: Iterable[str]) -> None:
        known = {*PARAMETERS, *columns}
        for name in (*self.__pydantic_extra__, *(self.coordinates or ())):
            if canonicalize_name(name) not in known:
                raise make_unknown_name_error("parameter in the sampling prior", name, known)
