"""The cosmology of a distance prior. Astropy is slow to import, so only non-default cosmologies load it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from popinfer.physics import cosmology
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError, make_unknown_name_error

_OPTIONAL_PARAMETERS = ("Tcmb0", "Neff", "m_nu", "Ob0")
COSMOLOGY_PARAMETERS = {
    f"{flat}{family}CDM": ("H0", "Om0", *(() if flat else ("Ode0",)), *dark_energy, *_OPTIONAL_PARAMETERS)
    for flat in ("", "Flat")
    for family, dark_energy in {
        "Lambda": (),
        "w": ("w0",),
        "w0wa": ("w0", "wa"),
        "w0wz": ("w0", "wz"),
        "wpwa": ("wp", "wa", "zp"),
    }.items()
}
"""The astropy classes that a prior may name, each with its parameters in positional order."""
GRID_SIZE = 512


@dataclass(frozen=True)
class FlatLambdaCDM:
    """Flat ΛCDM without radiation."""

    H0: float = cosmology.PLANCK15_H0
    Om0: float = cosmology.PLANCK15_OM0

    def compute_redshift(self, distance: Array) -> Array:
        return cosmology.distance_to_redshift(distance, self.H0, self.Om0)

    def compute_volume_derivative(self, redshift: Array) -> Array:
        return cosmology.compute_volume_derivative(redshift, self.H0, self.Om0)

    def compute_distance_derivative(self, redshift: Array) -> Array:
        return cosmology.compute_distance_derivative(redshift, self.H0, self.Om0)

    def to_astropy(self) -> Any:
        import astropy.cosmology

        return astropy.cosmology.FlatLambdaCDM(self.H0, self.Om0)


@dataclass(frozen=True)
class AstropyCosmology:
    """One of astropy's named cosmologies, or a class of `COSMOLOGY_PARAMETERS` with its `parameters`."""

    name: str
    parameters: tuple[tuple[str, Any], ...] = ()

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.parameters)
        return f"{self.name}({arguments})" if self.parameters else repr(self.name)

    def compute_redshift(self, distance: Array) -> Array:
        return _interpolate_distances(self)[1](distance)

    def compute_volume_derivative(self, redshift: Array) -> Array:
        model, transverse = self.to_astropy(), _interpolate_distances(self)[0](redshift) / (1 + redshift)
        return 4 * np.pi * transverse**2 * model.hubble_distance.value * model.inv_efunc(redshift)

    def compute_distance_derivative(self, redshift: Array) -> Array:
        return _interpolate_distances(self)[0](redshift, 1)

    def to_astropy(self) -> Any:
        import astropy.cosmology

        if self.name in COSMOLOGY_PARAMETERS:
            return getattr(astropy.cosmology, self.name)(**dict(self.parameters))
        if self.name not in astropy.cosmology.available:
            raise make_unknown_name_error("cosmology", self.name, [*astropy.cosmology.available, *_BUILT_IN])
        return getattr(astropy.cosmology, self.name)


type PriorCosmology = FlatLambdaCDM | AstropyCosmology

_BUILT_IN = {"Planck15": FlatLambdaCDM(), "Planck15_LAL": FlatLambdaCDM(67.9, 0.3065)}


def get_named_cosmology(name: str) -> PriorCosmology:
    built_in = (model for key, model in _BUILT_IN.items() if key.casefold() == name.casefold())
    return next(built_in, AstropyCosmology(name))


def make_cosmology(class_name: str, /, *arguments: Any, **keywords: Any) -> PriorCosmology:
    """The cosmology for a call of the astropy class `class_name`, a key of `COSMOLOGY_PARAMETERS`."""
    names = COSMOLOGY_PARAMETERS[class_name]
    values = dict(**dict(zip(names[: len(arguments)], arguments, strict=True)), **keywords)
    if unexpected := values.keys() - set(names):
        raise make_unknown_name_error(f"parameter of {class_name}", min(unexpected), names)
    values = {name: values[name] for name in names if values.get(name) is not None}
    if class_name == "FlatLambdaCDM":
        values = {"H0": cosmology.PLANCK15_H0, "Om0": cosmology.PLANCK15_OM0} | values
    if not values.keys() >= {"H0", "Om0"} or not values["H0"] > 0 or not values["Om0"] >= 0:
        raise UserError(f"{class_name} needs H0 > 0 and Om0 ≥ 0.")
    H0, Om0 = values["H0"], values["Om0"]
    is_flat = class_name == "FlatLambdaCDM" or (
        class_name == "LambdaCDM" and abs(Om0 + values.get("Ode0", np.inf) - 1) < 1e-6
    )
    # Old versions of astropy print bilby's default to three digits. Treat that as "Planck15" too.
    is_planck15 = round(H0, 1) == 67.7 and abs(Om0 - cosmology.PLANCK15_OM0) < 1e-3
    if is_flat and (not values.get("Tcmb0") or (is_planck15 and np.sum(values.get("m_nu", 0)) <= 0.06)):
        return FlatLambdaCDM(H0, Om0)
    return AstropyCosmology(class_name, tuple(values.items()))


@functools.lru_cache(maxsize=16)
def _interpolate_distances(model: AstropyCosmology) -> tuple[Any, Any]:
    """Splines of luminosity distance against redshift, and the inverse. Both are NaN past their range."""
    redshift = np.expm1(np.linspace(0, np.log1p(cosmology.MAX_REDSHIFT), GRID_SIZE))
    distance = model.to_astropy().luminosity_distance(redshift).value
    # In a closed universe the distance can pass a maximum.
    is_increasing = np.logical_and.accumulate(np.diff(distance, prepend=-1) > 0)
    spline = functools.partial(scipy.interpolate.CubicSpline, extrapolate=False)
    return spline(redshift[is_increasing], distance[is_increasing]), spline(
        distance[is_increasing], redshift[is_increasing]
    )
