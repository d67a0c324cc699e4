"""Conformance of source models."""

import numpy as np

from popinfer.event.source_model import SourceModel
from popinfer.physics.binary import chirp_mass
from popinfer.priors import Priors
from popinfer.testing.assertions import (
    BATCH_DEPENDENCE_MESSAGE,
    are_close,
    assert_picklable,
    assert_shape,
    assert_that,
    report_plugin_name,
)
from popinfer.utils.arrays import Array

DRAW_COUNT = 2000


@report_plugin_name
def check_source(source: SourceModel, priors: dict[str, str | float] | None = None, seed: int = 0) -> None:
    """Check the shape and sign of Λ₁ and Λ₂ across the default prior, and their independence of the batch.

    `priors` supplies the priors for which the model has no default.
    """
    sampled = _draw_binaries(source, priors or {}, np.random.default_rng(seed))
    original = {name: values.copy() for name, values in sampled.items()}
    tides = source.waveform_parameters(sampled)
    assert_that(all(are_close(sampled[name], original[name]) for name in original), "modifies its input.")
    for name in ("lambda_1", "lambda_2"):
        assert_that(name in tides, f"returns no {name}.")
        assert_shape(tides[name], (DRAW_COUNT,), name)
        assert_that(~(tides[name] < 0) & ~np.isinf(tides[name]), f"returns a negative or infinite {name}.")
    (allowed,) = np.nonzero(np.isfinite(tides["lambda_1"] + tides["lambda_2"]))
    assert_that(len(allowed), f"excludes all of {DRAW_COUNT} draws from its default prior.")
    if source.binary == "nsbh":
        assert_that(
            tides["lambda_1"][allowed] == 0, "returns a nonzero lambda_1 for the black hole, which is body 1."
        )
    row = allowed[-1:]
    unbatched = source.waveform_parameters({name: values[row] for name, values in sampled.items()})
    assert_that(all(are_close(unbatched[name], tides[name][row]) for name in tides), BATCH_DEPENDENCE_MESSAGE)
    for name, values in source.derived(sampled).items():
        assert_shape(values, (DRAW_COUNT,), f"the derived {name}")
    assert_picklable(source)


def _draw_binaries(
    source: SourceModel, priors: dict[str, str | float], rng: np.random.Generator
) -> dict[str, Array]:
    """Samples in the form that the engine passes to `waveform_parameters`."""
    model_priors = {
        name: spec for name, spec in {**source.default_priors(), **priors}.items() if spec is not None
    }
    sampled = Priors(model_priors).sample(rng, DRAW_COUNT)
    mass_2 = rng.uniform(1.1, 1.5, DRAW_COUNT)
    mass_1 = mass_2 * rng.uniform(1, 1.3, DRAW_COUNT) * (4 if source.binary == "nsbh" else 1)
    sampled |= {"mass_1": mass_1, "mass_2": mass_2, "mass_ratio": mass_2 / mass_1}
    sampled["chirp_mass"] = chirp_mass(mass_1, mass_2)
    sampled |= {name: rng.uniform(-0.05, 0.05, DRAW_COUNT) for name in ("chi_1", "chi_2")}
    if "H0" in model_priors:
        sampled["redshift"] = rng.uniform(0.01, 0.05, DRAW_COUNT)
        for name in ("mass_1", "mass_2", "chirp_mass"):
            sampled[f"{name}_source"] = sampled[name] / (1 + sampled["redshift"])
    return {name: values for name, values in sampled.items() if name not in ("H0", "luminosity_distance")}
