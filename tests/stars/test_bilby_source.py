import pickle

import bilby
import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.cosmology import FlatLambdaCDM, z_at_value

import popinfer
from popinfer.bilby_source import BilbySource
from tests.stars import references as ref

BINARY = {"mass_1": 1.6, "mass_2": 1.45, "luminosity_distance": 400.0, "chi_1": 0.02, "chi_2": 0.0}
BINARY |= {"theta_jn": 0.4, "phase": 1.0, "ra": 1.0, "dec": 0.5, "psi": 0.3, "geocent_time": 1.0}


def make_generator(model):
    arguments = {"waveform_approximant": "IMRPhenomPv2_NRTidal", "minimum_frequency": 150}
    return bilby.gw.WaveformGenerator(
        2, 2048, frequency_domain_source_model=model, waveform_arguments=arguments
    )


@pytest.fixture(params=["tov", "mu-tov"])
def source(request):
    return BilbySource(popinfer.load("surrogate", request.param, eos=popinfer.load("eos")))


@pytest.fixture
def sample(source):
    return BINARY | dict(zip(source.surrogate.eos.names, ref.SLY, strict=True)) | {"H0": 90.0}


def test_waveform_matches_bilby_with_lal_tides(source, sample):
    redshift = z_at_value(FlatLambdaCDM(90, 0.3075).luminosity_distance, 400 * units.Mpc).value
    (lambdas, _, _), _ = ref.solve_lal_family(
        "piecewise-polytrope, resampled", ref.SLY, np.array([1.6, 1.45]) / (1 + redshift)
    )
    reference_generator = make_generator(bilby.gw.source.lal_binary_neutron_star)
    expected = reference_generator.frequency_domain_strain(
        BINARY | {"lambda_1": lambdas[0], "lambda_2": lambdas[1]}
    )
    actual = pickle.loads(pickle.dumps(make_generator(source.strain))).frequency_domain_strain(sample)
    np.testing.assert_allclose(actual["plus"], expected["plus"], rtol=0.01)
    tides = source.tides(pd.DataFrame([sample] * 3))
    np.testing.assert_allclose([tides["lambda_1"][2], tides["lambda_2"][2]], lambdas, rtol=2e-3)


def test_likelihood_is_zero_without_a_stable_star(source, sample):
    detectors = bilby.gw.detector.InterferometerList(["H1"])
    detectors.set_strain_data_from_zero_noise(2048, 2)
    likelihood = bilby.gw.GravitationalWaveTransient(detectors, make_generator(source.strain))
    assert likelihood.log_likelihood_ratio(sample) > -1e4
    assert likelihood.log_likelihood_ratio(sample | {"mass_1": 2.5}) < -1e300
    assert likelihood.log_likelihood_ratio(sample | {"log_p1": 34.2}) < -1e300


@pytest.mark.parametrize("extension", ["json", "hdf5"])
def test_bilby_saves_a_result_with_the_surrogates_tides(source, sample, extension, tmp_path):
    """bilby stores the likelihood's source model with each result."""
    generator = make_generator(source.strain)
    posterior = source.complete(pd.DataFrame([sample] * 2))
    stored = {"likelihood": {"frequency_domain_source_model": generator.frequency_domain_source_model}}
    result = bilby.result.Result(
        "run", str(tmp_path), posterior=posterior, meta_data=stored, priors={}, search_parameter_keys=[]
    )
    result.save_to_file(extension=extension)
    row = bilby.result.read_in_result(str(tmp_path / f"run_result.{extension}")).posterior.iloc[0]
    assert (
        row["lambda_1"]
        < row["lambda_tilde"]
        < row["lambda_2"]
        == pytest.approx(source.tides(sample)["lambda_2"])
    )
    redshift = z_at_value(FlatLambdaCDM(90, 0.3075).luminosity_distance, 400 * units.Mpc).value
    assert row["chirp_mass"] / row["chirp_mass_source"] == pytest.approx(1 + redshift)


def test_bilby_run_sampler_recovers_an_injected_log_p1(tmp_path):
    """With bilby's default sampler, dynesty, whose version pyproject.toml bounds for this reason."""
    source = BilbySource(popinfer.load("surrogate", "tov", eos=popinfer.load("eos")))
    truth = BINARY | dict(zip(source.surrogate.eos.names, ref.SLY, strict=True))
    truth |= {"H0": 70.0, "log_p1": 34.6, "luminosity_distance": 20.0}
    generator = make_generator(source.strain)
    detectors = bilby.gw.detector.InterferometerList(["H1"])
    detectors.set_strain_data_from_zero_noise(2048, 2)
    detectors.inject_signal(parameters=truth, waveform_generator=generator, raise_error=False)
    bilby.core.utils.random.seed(1)
    result = bilby.run_sampler(
        bilby.gw.GravitationalWaveTransient(detectors, generator),
        bilby.core.prior.PriorDict(truth | {"log_p1": bilby.core.prior.Uniform(34.4, 34.8)}),
        nlive=30,
        dlogz=0.5,
        sample="acceptance-walk",
        naccept=2,
        check_point=False,
        outdir=str(tmp_path),
        conversion_function=source.complete,
    )
    assert result.posterior["log_p1"].median() == pytest.approx(34.6, abs=0.01)
    assert result.posterior["log_p1"].std() < 0.03
    assert result.posterior["lambda_2"].median() == pytest.approx(source.tides(truth)["lambda_2"], rel=0.05)
