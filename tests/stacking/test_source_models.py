"""Events whose tides are a function of other parameters are combined correctly, or rejected."""

import json

import numpy as np
import pytest
import xarray as xr

import popinfer
from popinfer.physics import cosmology
from tests.stacking.reference import (
    EOS_PRIORS,
    FLAT_PRIORS,
    SLY,
    TOV,
    TildeGaussianEvent,
    compute_component_masses,
    compute_scatter,
    lambda_tilde,
    make_config,
    run_combiner,
)

EVENT = TildeGaussianEvent(1.19, 0.85, 0.12, 400, 170)
MASSES = {name: FLAT_PRIORS[name] for name in ("mass_1_source", "mass_2_source")}
DISTANCE = 40.0
# The parameter's name and range, and (parameter, m1, m2) → Λ1, Λ2.
MODELS = {
    "linear": ("lambda_s", (0, 3000), lambda x, m1, m2: (x * (m2 / m1) ** 3, x * (m1 / m2) ** 3)),
    "power": ("radius", (5, 18), lambda x, m1, m2: [0.0093 * (x / 1.477 / m) ** 6 for m in (m1, m2)]),
    "exponential": ("log_tide", (1, 8), lambda x, m1, m2: (np.exp(x), np.exp(x) * (m1 / m2) ** 6)),
    "one star's": ("lambda_2", (0, 4000), lambda x, m1, m2: (x * (m2 / m1) ** 6, x)),
}


def draw_samples(model, rng, size=60_000):
    """By rejection from a prior that is flat in the masses and in the model's parameter."""
    name, bounds, compute_tides = MODELS[model]
    m1, m2, weights = EVENT.make_quadrature()
    ratio = rng.choice(m2 / m1, size, p=weights / weights.sum()) + rng.uniform(-0.00125, 0.00125, size)
    m1, m2 = compute_component_masses(rng.normal(EVENT.chirp, 2e-4, size), ratio)
    parameter = rng.uniform(*bounds, size)
    lambdas = compute_tides(parameter, m1, m2)
    accepted = rng.random(size) < EVENT.tidal_likelihood(m1, m2, *lambdas)
    samples = dict(zip(FLAT_PRIORS, (m1, m2, *lambdas), strict=True)) | {name: parameter}
    return {name: values[accepted] for name, values in samples.items()}


def make_result(samples, priors, **source):
    """A result in the format of the event task."""
    one_plus_z, size = 1 + cosmology.distance_to_redshift(DISTANCE), len(samples["lambda_2"])
    columns = samples | {f"mass_{i}": samples[f"mass_{i}_source"] * one_plus_z for i in (1, 2)}
    columns["luminosity_distance"] = np.random.default_rng(0).normal(DISTANCE, 0.1, size)
    posterior = xr.Dataset({name: (("chain", "draw"), values[None]) for name, values in columns.items()})
    result = xr.DataTree.from_dict({"posterior": posterior})
    stated = dict.fromkeys(("mass_1", "mass_2"), "Uniform(0.5, 3)") | {
        "luminosity_distance": "Uniform(1, 99)"
    }
    result.attrs["sampling_prior"] = json.dumps(stated | priors)
    result.attrs["source_model"] = json.dumps({"plugin": "custom", **source})
    return result


def compute_error(table, prior):
    points = {name: values[:1200] for name, values in prior.columns.items()}
    return compute_scatter(popinfer.likelihood(table)(points), prior.log_likelihood(EVENT)[:1200], max_drop=3)


@pytest.mark.parametrize("model", MODELS)
def test_one_tidal_parameter_gives_the_exact_likelihood(model, prior, rng):
    name, bounds, _ = MODELS[model]
    result = make_result(draw_samples(model, rng), {name: f"Uniform{bounds}"})
    assert compute_error(make_config({"a": result}, {}), prior) < 0.1


def test_flat_priors_in_the_config_do_not_replace_the_recorded_one(prior, rng):
    result = make_result(draw_samples("linear", rng), {"lambda_s": "Uniform(0, 3000)"})
    stated = {name: FLAT_PRIORS[name] for name in ("lambda_1", "lambda_2")}
    assert compute_error(make_config({"a": result}, stated), prior) < 0.1


def test_a_table_on_a_surface_is_rejected_and_the_advice_gives_the_exact_likelihood(prior, rng):
    samples = draw_samples("linear", rng)
    with pytest.raises(popinfer.UserError, match=r"lie on a surface.*lambda_s"):
        popinfer.check(make_config({"a": samples}))
    assert compute_error(make_config({"a": samples}, MASSES | {"lambda_s": "Uniform(0, 3000)"}), prior) < 0.1


@pytest.mark.parametrize("stated", [FLAT_PRIORS, MASSES])
@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_a_surface_is_found_through_noise_and_rounding(stated, noise, rng):
    samples = draw_samples("power", rng)
    del samples["radius"]
    for name in ("lambda_1", "lambda_2"):
        samples[name] = (samples[name] * rng.normal(1, noise, len(samples[name]))).round()
    with pytest.raises(popinfer.UserError, match="lie on a surface"):
        popinfer.check(make_config({"a": samples}, stated))


def test_the_lvk_spectral_samples_are_not_a_density(data):
    rows = np.loadtxt(data / "bns/GW170817_spectral_mass_lambda_radius.dat")
    with pytest.raises(popinfer.UserError, match="lie on a surface"):
        popinfer.check(make_config({"a": dict(zip(FLAT_PRIORS, rows.T, strict=False))}))


@pytest.mark.parametrize("columns", [("lambda_1", "lambda_2"), ("lambda_tilde",)])
def test_samples_of_one_equation_of_state_are_rejected(columns, rng):
    m1, m2 = compute_component_masses(rng.normal(1.19, 0.005, 500), rng.uniform(0.7, 1, 500))
    first, second = (TOV.predict(list(SLY.values()), masses).lambdas for masses in (m1, m2))
    tides = {"lambda_1": first, "lambda_2": second, "lambda_tilde": lambda_tilde(m1, m2, first, second)}
    samples = {"mass_1_source": m1, "mass_2_source": m2} | {name: tides[name] for name in columns}
    with pytest.raises(popinfer.UserError, match="a function of its masses"):
        popinfer.check(make_config({"a": samples}, MASSES | dict.fromkeys(columns, "Uniform(0, 5000)")))


def test_two_tidal_parameters_are_rejected_even_with_flat_priors(rng):
    samples = EVENT.draw_samples(rng, 500)
    samples |= {f"log_lambda_{i}": np.log(samples[f"lambda_{i}"]) for i in (1, 2)}
    result = make_result(samples, dict.fromkeys(("log_lambda_1", "log_lambda_2"), "Uniform(-9, 9)"))
    with pytest.raises(popinfer.UserError, match=r"sampled log_lambda_1, log_lambda_2.*free-tides"):
        popinfer.check(
            make_config({"a": result}, {name: FLAT_PRIORS[name] for name in ("lambda_1", "lambda_2")})
        )


def test_a_parameter_that_is_not_monotonic_is_rejected(rng):
    samples = draw_samples("linear", rng)
    samples["signed"] = np.sqrt(samples["lambda_s"]) * rng.choice([-1, 1], len(samples["lambda_s"]))
    with pytest.raises(popinfer.UserError, match="not a smooth, monotonic function of signed"):
        popinfer.check(make_config({"a": make_result(samples, {"signed": "Uniform(-60, 60)"})}, {}))


@pytest.mark.parametrize("scale", [1.0, 1.5])
def test_source_model_counts_as_eos_family_only_if_lambdas_match(scale, prior, rng):
    samples = {name: values[:500] for name, values in prior.columns.items()}
    masses = np.column_stack(compute_component_masses(1.19, rng.uniform(0.8, 1, 500)))
    lambdas = scale * TOV.predict(TOV.eos.matrix(samples), masses).lambdas
    samples |= dict(zip(FLAT_PRIORS, (*masses.T, *lambdas.T), strict=True))
    table = make_config({"a": make_result(samples, EOS_PRIORS)}, {})
    if scale == 1:
        assert "  a" in popinfer.check(table)
    else:
        with pytest.raises(popinfer.UserError, match="its source model computed the tides"):
            popinfer.check(table)


def test_a_fit_with_an_unconverged_event_is_unconverged(rng):
    result = make_result(
        EVENT.draw_samples(rng, 500), {name: FLAT_PRIORS[name] for name in ("lambda_1", "lambda_2")}
    )
    result.attrs["converged"] = 0
    with pytest.warns(RuntimeWarning, match="has not converged"):
        fit = run_combiner(make_config({"marked": result}, {}), samples=50)
    assert not fit.attrs["converged"]
    assert "marked" in str(fit.attrs["problems"])
