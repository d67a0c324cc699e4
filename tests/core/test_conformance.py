"""Every built-in plugin passes its conformance check, and each check detects its documented defects."""

import numpy as np
import pytest
from scipy import special

import popinfer
from popinfer import testing
from popinfer.calibration.sequential import decide_bias
from popinfer.catalog.reader import Samples
from popinfer.plugin import registry
from popinfer.testing.methods import FALSE_ALARM_PROBABILITY, check_calibration
from tests.catalog.test_injections import o3
from tests.report.toys import Conjugate, ToyTask

FAST_OPTIONS = {"effective_samples": 100}
OPTIONS = {"tabulated": {"name": ["SLY", "MPA1"]}}
# dynesty evaluates one point at a time. One free parameter needs fewer evaluations and fewer trials.
CONFIGS = {
    "dynesty": {
        "task": "population",
        "simulation": {"events": 20, "samples": 100, "errors": {"a_1": 0.1}},
        "model": [{"plugin": "beta-spin", "parameters": ["a_1"]}],
        "priors": {"alpha_chi": "Uniform(1, 10)", "beta_chi": 5},
    }
}
CONFIGS["nuts"] = CONFIGS["dynesty"] | {"likelihood": {"method": "monte-carlo"}}


def list_built_in_names(kind):
    return [entry.name for entry in registry.list_registrations(kind) if entry.distribution == "popinfer"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in ("eos", "surrogate", "source") for name in list_built_in_names(kind)],
)
def test_a_built_in_conforms(kind, name):
    if name == "mu-tov-published":  # the paper's network has the paper's outliers
        with pytest.raises(AssertionError, match="errors of up to"):
            testing.check_plugin(kind, name)
    else:
        testing.check_plugin(kind, name, OPTIONS.get(name))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=[pytest.mark.long] * (name in ("dynesty", "kde", "hierarchical")))
        for kind in ("estimator", "combiner")
        for name in list_built_in_names(kind)
    ],
)
def test_a_built_in_method_conforms(kind, name):
    # The sequential test adds trials until it excludes a 1σ bias. It does not apply to published recipes.
    trials = 2 if name.endswith("-published") else 5
    testing.check_plugin(kind, name, FAST_OPTIONS, config=CONFIGS.get(name), trials=trials)


def test_every_built_in_reader_conforms(data, tmp_path):
    files = [*(data / "formats").iterdir(), *(data / "bbh").iterdir(), *(data / "bns").iterdir()]
    files += (data / "injections").iterdir()
    config = {"task": "population", "simulation": {"events": 3}, "model": [{"plugin": "beta-spin"}]}
    popinfer.run(config | {"estimator": [FAST_OPTIONS]}, out=tmp_path, quiet=True)
    files += [tmp_path / "emcee.nc", o3(tmp_path / "o3.hdf5")]
    for name in list_built_in_names("reader"):
        reader = popinfer.load("reader", name)
        recognised = [file for file in files if reader.recognises(file)]
        assert recognised, f"no sample file for {name}"
        testing.check_reader(reader, min(recognised, key=lambda file: file.stat().st_size))


class PriorImportanceSampler(popinfer.PopulationEstimator):
    """Importance sampling from the prior, which is correct unless an option introduces a defect."""

    power: float = 1.0
    shift: float = 0.0
    alpha_bias: float = 0.0
    """In posterior standard deviations."""
    fixed_seed: int | None = None
    fault: str = ""

    def infer(self, problem, rng):
        if self.fault == "seed":
            rng = np.random.default_rng(self.fixed_seed)
        draws = problem.priors.sample(rng, 1500)
        log_likelihood = self.power * problem.log_likelihood(draws)
        weights = np.exp(log_likelihood - log_likelihood.max())
        rows = rng.choice(1500, 500, p=weights / weights.sum())
        draws = {name: values[rows] + self.shift for name, values in draws.items()}
        if self.alpha_bias:
            alpha, prior = draws["alpha_chi"], problem.priors["alpha_chi"]
            draws["alpha_chi"] = np.clip(alpha + self.alpha_bias * alpha.std(), prior.minimum, prior.maximum)
        if self.fault == "shape":
            draws["alpha_chi"] = draws["alpha_chi"][:-1]
        if self.fault == "missing":
            del draws["alpha_chi"]
        return popinfer.Posterior(draws, 500)


def test_a_correct_estimator_passes():
    testing.check_estimator(PriorImportanceSampler())


def test_an_estimator_with_a_1_sigma_bias_fails_from_five_trials():
    with pytest.raises(AssertionError, match="alpha_chi lies too high"):
        testing.check_estimator(PriorImportanceSampler(alpha_bias=1), trials=5)


@pytest.mark.parametrize(("bias", "min_rate", "max_rate"), [(1, 0.9, 1), (0, 0, 0)])
def test_the_calibration_check_has_90_percent_power_and_no_false_alarm(bias, min_rate, max_rate):
    def fails(seed):
        method = Conjugate(bias=bias * (-1) ** seed)
        try:
            check_calibration(method, ToyTask(toys=[method], seed=seed), trials=5)
        except AssertionError as error:
            return "fails calibration" in str(error)
        return False

    assert min_rate <= np.mean([fails(seed) for seed in range(100)]) <= max_rate


def test_the_sequential_test_meets_its_error_rates_with_ten_parameters(rng):
    def compute_rejection_rate(bias, false_alarm_probability):
        decisions = []
        for scores in rng.normal(size=(300, 10, 60)):
            scores[0] += bias
            ranks = special.ndtr(scores)
            steps = (
                decide_bias(dict(enumerate(ranks[:, :n])), false_alarm_probability) for n in range(1, 61)
            )
            decisions.append(next((each for each in steps if each != "undecided"), "undecided"))
        return decisions.count("biased") / len(decisions)

    assert compute_rejection_rate(1, FALSE_ALARM_PROBABILITY / 2) > 0.9
    assert compute_rejection_rate(0, 0.05) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"power": 6}, "overconfident"),
        ({"shift": 5}, "outside its prior"),
        ({"fault": "seed"}, "one seed gives two results"),
        ({"fault": "seed", "fixed_seed": 1}, "two seeds give one result"),
        ({"fault": "shape"}, "one shape"),
        ({"fault": "missing"}, "no draws of alpha_chi"),
    ],
)
def test_a_faulty_estimator_fails(options, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_estimator(PriorImportanceSampler(**options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stars: stars._replace(lambdas=stars.lambdas * 1.05), "errors of up to 5"),
        (lambda stars: stars._replace(radii=stars.radii.T), "shape"),
        (lambda stars: stars._replace(lambdas=np.nan_to_num(stars.lambdas)), "above the maximum mass"),
    ],
)
def test_a_faulty_surrogate_fails(change, message):
    class Defective(popinfer.Surrogate):
        def predict(self, parameters, masses):
            return change(self.eos.solver.predict(parameters, masses))

    with pytest.raises(AssertionError, match=message):
        testing.check_surrogate(Defective(eos=popinfer.load("eos")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pressure, density: (pressure[..., ::-1], density), "pressure decreases"),
        (lambda pressure, density: (pressure / 10, density * 1000), "dyn/cm²"),
    ],
)
def test_a_faulty_equation_of_state_fails(change, message):
    class Defective(type(popinfer.load("eos"))):
        def table(self, parameters):
            return change(*super().table(parameters))

    with pytest.raises(AssertionError, match=message):
        testing.check_eos(Defective())


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda x: -x, "negative"), (lambda x: x[:, None], "shape"), (lambda x: x / x.mean(), "batch")],
)
def test_a_faulty_source_model_fails(change, message):
    class Defective(popinfer.SourceModel):
        def default_priors(self):
            return {"tides": "Uniform(0, 1000)"}

        def waveform_parameters(self, sampled):
            return {"lambda_1": sampled["tides"], "lambda_2": change(sampled["tides"])}

    with pytest.raises(AssertionError, match=message):
        testing.check_source(Defective())


def test_a_reader_that_detects_by_suffix_fails(tmp_path):
    class Defective(popinfer.Reader):
        def recognises(self, path):
            return path.suffix == ".npy"

        def read(self, path, label=None):
            return [Samples.from_columns({"a_1": np.load(path)})]

    np.save(tmp_path / "event.npy", np.arange(5.0))
    with pytest.raises(AssertionError, match="random bytes"):
        testing.check_reader(Defective(), tmp_path / "event.npy")
