"""The smooth likelihood against closed forms and the plain sums, with its fallback, cache and gradient."""

import dataclasses

import numpy as np
import pytest
from scipy import integrate, stats

from popinfer import PopulationModel, UserError
from popinfer.catalog import SampleTable
from popinfer.population.likelihood import HierarchicalLikelihood
from popinfer.population.product import Population
from popinfer.population.smooth import SmoothLikelihood, estimates, factors
from popinfer.priors import Priors
from popinfer.tasks.config import read_config
from popinfer.utils import get_namespace, import_jax
from tests.population.helpers import BLACK_HOLES, TRUTH


class Normal(PopulationModel):
    """An untruncated normal distribution of `column`."""

    column: str

    @property
    def columns(self):
        return (self.column,)

    def default_priors(self):
        return {f"mu_{self.column}": "Uniform(0.3, 0.7)", f"sigma_{self.column}": "Uniform(0.002, 0.06)"}

    def log_density(self, sources, hyper):
        xp, sigma = get_namespace(sources, hyper), hyper[f"sigma_{self.column}"]
        residuals = (sources[self.column] - hyper[f"mu_{self.column}"]) / sigma
        return -(residuals**2) / 2 - xp.log(sigma * np.sqrt(2 * np.pi))


class ScipyNormal(Normal):
    def log_density(self, sources, hyper):
        return stats.norm.logpdf(sources[self.column], hyper["mu_a_1"], hyper["sigma_a_1"])


def make_table(events):
    """`events` maps each name to its columns, among them `log_prior`."""
    counts = [len(columns["log_prior"]) for columns in events.values()]
    columns = {
        name: np.concatenate([each[name] for each in events.values()]) for name in next(iter(events.values()))
    }
    log_weights, log_prior = -np.log(np.repeat(counts, counts)), columns.pop("log_prior")
    return SampleTable(list(events), np.cumsum([0, *counts]), columns, log_weights, log_prior)


def make_likelihood(models, events, kind=SmoothLikelihood, **options):
    population = Population(models)
    options = {"cache": False} | options if kind is SmoothLikelihood else {}
    return kind(
        population, Priors(population.default_priors()), make_table(events), None, np.inf, 1, **options
    )


def draw_event(column, rng, mean=0.4, size=1000, slope=0.0):
    """Samples in (0, 1) of a normal likelihood of width 0.2, under a prior of exp(`slope` x)."""
    posterior = stats.norm(mean + slope * 0.2**2, 0.2)
    values = posterior.ppf(rng.uniform(*posterior.cdf([0, 1]), size))
    return {column: values, "log_prior": slope * values}


def make_points(column, mu, sigma):
    return dict(
        zip((f"mu_{column}", f"sigma_{column}"), np.broadcast_arrays(np.array(mu), sigma), strict=True)
    )


@pytest.mark.parametrize(("column", "min_sigma"), [("a_1", 1e-4), ("x", 0.005)], ids=["grid", "lattice"])
def test_the_error_does_not_grow_as_the_population_narrows(column, min_sigma, rng):
    means, sigma = rng.uniform(0.2, 0.7, 30), np.array([0.06, 0.02, min_sigma])
    events = {f"GW{index}": draw_event(column, rng, mean, slope=2.0) for index, mean in enumerate(means)}
    evidences = [
        integrate.quad(lambda x, mean=mean: stats.norm.pdf(x, mean, 0.2) * np.exp(2 * x), 0, 1)[0]
        for mean in means
    ]
    exact = stats.norm.logpdf(0.45, means, np.hypot(0.2, sigma[:, None])) - np.log(evidences)
    smooth, plain = (
        make_likelihood([Normal(column=column)], events, kind).compute_terms(make_points(column, 0.45, sigma))
        for kind in (SmoothLikelihood, HierarchicalLikelihood)
    )
    errors = smooth.event_log_means - exact
    assert np.sqrt((errors**2).mean(axis=1)).max() < 0.07
    assert np.abs(errors.mean(axis=1)).max() < 0.025
    assert np.std(plain.event_log_means[-1] - exact[-1]) > 2 * errors[-1].std()


def test_the_replicates_have_the_size_of_the_error(rng):
    events = {f"GW{index}": draw_event("a_1", rng) for index in range(50)}
    likelihood, points = make_likelihood([Normal(column="a_1")], events), make_points("a_1", [0.3, 0.6], 0.02)
    # The events have one likelihood, so their scatter is the error.
    expected = np.sqrt(50) * np.diff(likelihood.compute_terms(points).event_log_means, axis=0).std()
    replicates = likelihood.compute_error_replicates(points, 400, rng)
    assert np.diff(replicates).std() == pytest.approx(expected, rel=0.4)
    assert likelihood.find_misfit_events(points) == ()


def test_the_likelihood_is_zero_beyond_the_sampling_prior(rng):
    events = {"GW1": {"a_1": rng.uniform(0, 0.5, 4000), "log_prior": np.full(4000, np.log(2))}}
    terms = make_likelihood([Normal(column="a_1")], events).compute_terms(
        make_points("a_1", [0.3, 0.5, 0.7], 0.05)
    )
    assert np.exp(terms.log_likelihood) == pytest.approx([1, 0.5, 0], abs=0.07)


def test_a_density_with_mass_outside_the_physical_range_is_not_renormalized(rng):
    class BroadNormal(Normal):
        def default_priors(self):
            return {"mu_a_1": "Uniform(0, 1)", "sigma_a_1": "Uniform(0.1, 1)"}

    events = {"GW1": {"a_1": rng.random(4000), "log_prior": np.zeros(4000)}}
    terms = make_likelihood([BroadNormal(column="a_1")], events).compute_terms(make_points("a_1", [0.0], 0.3))
    assert np.exp(terms.log_likelihood) == pytest.approx(0.5, abs=0.03)


def test_events_that_cannot_be_fitted_use_their_samples_by_name(rng):
    comb = (rng.integers(0, 12, 4000) + rng.uniform(0, 0.1, 4000) + 0.5) / 13
    spikes = np.where(rng.random(4000) < 0.5, comb, rng.normal(0.2, 0.001, 4000))
    events = {
        "few": draw_event("x", rng, size=30),
        "regular": draw_event("x", rng),
        "constant": {"x": np.full(500, 0.5), "log_prior": np.zeros(500)},
        "spikes": {"x": spikes, "log_prior": np.zeros(4000)},
    }
    points = make_points("x", [0.4, 0.5], 0.05)
    smooth, plain = (
        make_likelihood([Normal(column="x")], events, kind)
        for kind in (SmoothLikelihood, HierarchicalLikelihood)
    )
    assert smooth.fallback_events == ("few", "constant", "spikes")
    actual, expected = (each.compute_terms(points).event_log_means for each in (smooth, plain))
    assert actual[:, [0, 2, 3]] == pytest.approx(expected[:, [0, 2, 3]])
    assert actual[:, 1] == pytest.approx(expected[:, 1], abs=0.1)


def test_a_fit_that_held_out_samples_contradict_is_named(rng):
    # The gap is too narrow for the test before sampling, and matters only to a population inside it.
    event = draw_event("a_1", rng, size=20_000)
    kept = (np.abs(event["a_1"] - 0.45) > 0.006) | (rng.random(20_000) < 0.4)
    events = {
        "regular": draw_event("a_1", rng, size=20_000),
        "gap": {name: values[kept] for name, values in event.items()},
    }
    likelihood = make_likelihood([Normal(column="a_1")], events)
    assert likelihood.find_misfit_events(make_points("a_1", [0.45], 0.003)) == ("gap",)


def test_fits_are_cached_by_content_and_a_damaged_file_is_replaced(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls, fit_event = [], estimates.fit_event
    monkeypatch.setattr(estimates, "fit_event", lambda *arguments: calls.append(1) or fit_event(*arguments))

    def compute_log_likelihood(events):
        calls.clear()
        likelihood = make_likelihood([Normal(column="a_1")], events, cache=True)
        return likelihood.compute_terms(make_points("a_1", [0.4], 0.05)).log_likelihood[0], len(calls)

    first, second = draw_event("a_1", rng), draw_event("a_1", rng)
    expected, call_count = compute_log_likelihood({"GW1": first, "GW2": second})
    assert call_count == 4
    assert compute_log_likelihood({"renamed": second, "GW1": first}) == (pytest.approx(expected), 0)
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK\x03\x04 truncated")
    assert compute_log_likelihood({"GW1": first, "GW2": second}) == (expected, 2)
    assert compute_log_likelihood({"GW1": first, "GW2": second | {"log_prior": second["a_1"]}})[1] == 2


def test_the_pure_function_has_the_value_and_gradient_of_the_terms(rng):
    events = {
        name: draw_event("x", rng, size=size) | draw_event("a_1", rng, size=size)
        for name, size in (("few", 20), ("GW1", 500))
    }
    likelihood = make_likelihood([Normal(column="a_1"), Normal(column="x")], events)
    point = {"mu_a_1": 0.4, "sigma_a_1": 0.05, "mu_x": 0.5, "sigma_x": 0.04}
    jax, function = import_jax(), likelihood.make_pure_function()
    value, gradient = jax.jit(jax.value_and_grad(lambda point: function(point).log_likelihood))(point)
    for name in point:
        hyper = {key: point[key] + (key == name) * np.array([-1e-5, 0, 1e-5]) for key in point}
        below, expected, above = likelihood.compute_terms(hyper).log_likelihood
        assert (value, gradient[name]) == pytest.approx((expected, (above - below) / 2e-5), rel=1e-4)


def test_a_numpy_model_works_but_has_no_gradient(rng):
    events, points = {"GW1": draw_event("a_1", rng)}, make_points("a_1", [0.4], 0.05)
    likelihood, reference = (make_likelihood([kind(column="a_1")], events) for kind in (ScipyNormal, Normal))
    assert likelihood.compute_terms(points).log_likelihood == pytest.approx(
        reference.compute_terms(points).log_likelihood
    )
    with pytest.raises(UserError, match=r"test_smooth\.py, line \d+"):
        likelihood.make_pure_function()


@pytest.mark.parametrize("cosmology", [{}, {"H0": 80.0}], ids=["source frame", "spectral sirens"])
def test_seven_columns_with_selection_agree_with_precise_plain_sums(cosmology, monkeypatch):
    monkeypatch.setattr(factors, "MIN_COMPRESSED_SIZE", 0)
    simulation = {
        "events": 3,
        "samples": 6000,
        "injections": 20_000,
        "selection": True,
        "measurement": "correlated",
        "truth": TRUTH | cosmology,
    }
    priors = {"H0": "Uniform(40, 120)"} if cosmology else {}
    problem = read_config(
        {"task": "population", "seed": 1, "model": BLACK_HOLES, "simulation": simulation, "priors": priors}
    ).task.problem
    inputs = problem.population, problem.priors, *problem.load_tables(), problem.injections.total_generated, 1
    hyper = problem.priors.with_fixed(
        {name: np.full(3, value) for name, value in (TRUTH | cosmology).items()}, 3
    )
    # The last point is outside the priors, from which the bases of the grid are built.
    hyper |= {
        "beta": np.array([1.1, 0, 1.1]),
        "beta_chi": np.array([4.1, 2, 3]),
        "mu_spin": np.array([1, 1, -0.5]),
    }
    likelihood = SmoothLikelihood(*inputs, cache=False)
    smooth, plain = (
        dataclasses.asdict(each.compute_terms(hyper))
        for each in (likelihood, HierarchicalLikelihood(*inputs))
    )
    assert likelihood.fallback_events == ()
    for name, count in (
        ("event_log_means", "event_effective_samples"),
        ("log_detected_fraction", "effective_injections"),
    ):
        assert plain[count].min() > 50
        assert np.abs((smooth[name] - plain[name]) * np.sqrt(plain[count])).max() < 3.5


def test_the_detected_fraction_of_a_narrow_peak_does_not_depend_on_the_nodes_that_it_meets(rng):
    def draw_masses(primary, size):
        return {
            "mass_1_source": primary,
            "mass_ratio": rng.uniform(0.1, 1, size),
            "log_prior": -np.log(primary),
        }

    events = {f"GW{index}": draw_masses(rng.lognormal(2.3, 0.2, 200), 200) for index in range(60)}
    # Drawn uniformly in ln m1, and detected with a probability that is proportional to m1.
    injections = make_table({"found": draw_masses(rng.uniform(2, 100, 20_000), 20_000)})
    population = Population([Normal(column="mass_1_source"), Normal(column="mass_ratio")])
    arguments = population, Priors(population.default_priors()), make_table(events), injections, 1e6, 1
    centers = np.linspace(9.5, 10.5, 21)
    hyper = make_points("mass_1_source", centers, 0.02) | make_points("mass_ratio", np.full(21, 0.6), 0.1)
    smooth, plain = (
        each.compute_terms(hyper).log_detected_fraction - np.log(centers)
        for each in (SmoothLikelihood(*arguments, cache=False), HierarchicalLikelihood(*arguments))
    )
    assert smooth.std() < 0.01 < 0.1 < plain.std()
