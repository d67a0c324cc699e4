from pathlib import Path

import numpy as np
import pytest

import popinfer
from popinfer.networks import Recipe, fit_network, to_keras, training
from popinfer.plugin import registry
from popinfer.results.storage import get_attribute
from popinfer.runtime import checkpoint
from popinfer_mutov.kernels import pack_weights, run_network
from tests.stars import references as ref

pytest.importorskip("tensorflow")

PLUGIN = Path(__file__).with_name("third_party.py")


@pytest.mark.parametrize("name", ["piecewise-polytrope", "spectral"])
def test_prediction_equals_keras(name, rng):
    surrogate = popinfer.load("surrogate", "mu-tov", eos=popinfer.load("eos", name))
    parameters = ref.draw_prior_parameters(surrogate.eos, 200, rng)
    for network in surrogate.network, surrogate.network.companions["guard"]:
        actual = run_network(parameters, *pack_weights(network))
        np.testing.assert_allclose(actual, network(parameters), atol=2e-4, rtol=2e-5)
        # Keras works in single precision from the first layer on.
        np.testing.assert_allclose(actual, to_keras(network)(parameters), atol=1e-3, rtol=1e-3)


def test_third_party_eos_trains_and_predicts(tmp_path, rng):
    options = {"plugin": "mu-tov", "draws": 1500, "epochs": 60, "hidden": [24, 24], "validation_stars": 1000}
    config = {"task": "train", "plugins": [PLUGIN], "eos": {"plugin": "quark-bag"}, "surrogate": options}
    (result,) = popinfer.run(config, tmp_path, quiet=True).values()
    assert get_attribute(result, "diagnostics")["lambda_mean_error_percent"] < 0.2
    assert {"/curves/loss", "/accuracy/lambda", "/accuracy/max_mass"} <= set(result.groups)
    assert "Errors in" in (tmp_path / "report.html").read_text(encoding="utf-8")

    def load_surrogate(**eos):
        eos = popinfer.load("eos", "quark-bag", **eos)
        return popinfer.load("surrogate", "mu-tov", eos=eos, weights=tmp_path / "mu-tov.npz")

    surrogate = load_surrogate()
    parameters = ref.draw_prior_parameters(surrogate.eos, 200, rng)
    stars, exact = (solver.predict(parameters, [1.2, 1.9]) for solver in (surrogate, surrogate.exact))
    assert (stars.lambdas != exact.lambdas).mean() > 0.8
    np.testing.assert_allclose(stars.lambdas, exact.lambdas, rtol=0.02)

    with pytest.raises(popinfer.UserError, match="trained on"):
        load_surrogate(stiffening=1.1)

    @popinfer.register("quark-bag")
    class Edited(registry.find_registration("eos", "quark-bag").load()):
        def table(self, parameters):
            return super().table(1.02 * parameters)

    with pytest.raises(popinfer.UserError, match="has changed since"):
        load_surrogate()


def test_published_recipe_trains_and_predicts(tmp_path):
    options = {"plugin": "mu-tov-published", "stars": 2000, "epochs": 60, "validation_stars": 1000}
    (result,) = popinfer.run({"task": "train", "surrogate": options}, tmp_path, quiet=True).values()
    assert result["curves/loss"]["validation"][-1] < result["curves/loss"]["validation"][0] / 4
    surrogate = popinfer.load(
        "surrogate", "mu-tov-published", eos=popinfer.load("eos"), weights=tmp_path / "mu-tov-published.npz"
    )
    assert [len(bias) for _, bias in surrogate.network.layers] == [128, 64, 32, 16, 1]
    stars = surrogate.predict(ref.SLY, [1.1, 2.1])
    assert stars.lambdas[0] == pytest.approx(surrogate.network([[*ref.SLY, 1.1]])[0, 0])
    assert np.isnan(stars.lambdas[1])


def test_interrupted_training_resumes_to_the_same_network(tmp_path, monkeypatch):
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    recipe = Recipe((8,), 6, batch_size=40, learning_rate=0.01, decay=True)

    def train_network():
        return fit_network(inputs, np.sin(inputs[:, :1]), recipe, np.random.default_rng(1))

    uninterrupted, run_epoch, calls = train_network(), training._Trainer.run_epoch, []

    def interrupt_fourth_epoch(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    monkeypatch.setattr(training._Trainer, "run_epoch", interrupt_fourth_epoch)
    with checkpoint.use_checkpoint_directory(tmp_path), pytest.raises(KeyboardInterrupt):
        train_network()
    with checkpoint.use_checkpoint_directory(tmp_path):
        resumed = train_network()
    assert len(calls) == recipe.epochs + 1
    np.testing.assert_array_equal(resumed.network(inputs), uninterrupted.network(inputs))


def test_training_stops_early_on_noise(rng):
    recipe = Recipe((8,), 1000, batch_size=20, learning_rate=0.01, early_stopping_epochs=5)
    losses = fit_network(rng.normal(size=(200, 2)), rng.normal(size=(200, 1)), recipe, rng).losses[:, 1]
    assert len(losses) == losses.argmin() + 1 + 5 < 1000


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "nothing to train"),
        ({"surrogate": "tov"}, "no network to train"),
        ({"eos": {"plugin": "spectral"}}, "needs a .surrogate"),
        ({"eos": {"plugin": "tabulated", "name": "SLY"}, "surrogate": "mu-tov"}, "no continuous family"),
        ({"surrogate": "mu-tov", "priors": {"gama_1": 3}}, "Did you mean 'gamma_1'"),
        ({"surrogate": {"plugin": "mu-tov", "weights": __file__}}, "Remove `weights`"),
    ],
)
def test_invalid_config_is_rejected_before_training(config, message):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check({"task": "train", **config})
