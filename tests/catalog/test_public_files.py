"""The real files, against what their sources say of them."""

import h5py
import numpy as np
import pytest
from astropy.cosmology import Planck15

from popinfer.catalog import SelectionConfig
from tests.catalog.helpers import (
    SEVEN,
    SPINS,
    assert_differ_by_a_constant,
    assert_rejected,
    catalog,
    write_hdf5,
)

pytestmark = pytest.mark.usefixtures("data")
GWTC_3 = ["data:gwtc3_bbh_69events.h5", "data:gwinferno_GWTC3_69evs_1000samps_nospin.nc"]
TIDAL = ["mass_1_source", "mass_2_source", "lambda_1", "lambda_2"]


@pytest.mark.parametrize("file", GWTC_3)
def test_the_prior_column_already_has_its_jacobians(file):
    table = catalog(file, frame="source").table(SEVEN)
    assert list(table.counts) == [1000] * 69
    preset = catalog(file, frame="source", prior={"preset": "GWTC-3-nocosmo", "override": True}).table(SEVEN)
    # The column's cosmology has neutrinos and radiation, which matter at z = 2.
    assert_differ_by_a_constant(table.log_prior, preset.log_prior, 0.02)


@pytest.mark.parametrize("file", GWTC_3)
def test_the_prior_column_is_not_the_prior_of_spins_alone(file):
    assert np.all(catalog(file).table(SPINS[:2]).log_prior == 0)
    assert np.all(catalog(file, prior={"column": "prior"}).table(["a_1"]).log_prior == 0)
    assert_rejected(
        lambda: catalog(file, frame="source", prior={"preset": "GWTC-3-cosmo"}).table(SEVEN), "differs"
    )


def test_a_public_file_has_a_known_frame_but_another_file_of_its_name_does_not(data, tmp_path):
    for file in GWTC_3:
        stated = catalog(file, frame="source").table(SEVEN)
        assert np.array_equal(catalog(file).table(SEVEN).log_prior, stated.log_prior)
    for public in (data / "bbh").iterdir():
        same_name_path = write_hdf5(tmp_path / public.name, {"mass_1": [30.0, 31.0]})
        assert_rejected(
            lambda same_name_path=same_name_path: catalog(same_name_path).samples(["mass_1_source"]), "frame"
        )


def test_gw190425_has_a_known_prior_unless_the_config_has_one():
    files = "data:GW170817_GWTC-1.hdf5", "data:GW190425_PhenomPNRT_lowspin.csv"
    table = catalog(*files).table(TIDAL)
    assert table.counts[1] == 46_709
    assert table.log_prior[table.rows(1)] == pytest.approx(-np.log(2.5**2 * 5000 * 10_000))
    stated = catalog(*files, prior={"lambda_2": "Uniform(0, 20000)"}).table(["lambda_2"])
    assert stated.log_prior[-1] == pytest.approx(-np.log(20_000))


def test_both_gwtc_3_files_hold_the_same_samples():
    first, second = (catalog(file, frame="source") for file in GWTC_3)
    assert sorted(first.names) == sorted(second.names)
    for name in first.names[::17]:
        tables = first.event(name).table(SEVEN), second.event(name).table(SEVEN)
        assert all(np.array_equal(*(table.columns[column] for table in tables)) for column in SEVEN)


def test_the_injections_are_summed_with_no_further_weights(data):
    path = data / "injections" / "o1o2o3_bbh_found_pixelpop.h5"
    injections = SelectionConfig(injections=path, frame="source").load()
    table = injections.table(SEVEN)
    with h5py.File(path) as file:
        assert np.exp(table.log_weights - table.log_prior) == pytest.approx(
            1 / file["prior"][()] / 73_280_198
        )
    assert injections.analysis_time == pytest.approx(2.0004556)


def test_gw170817_gives_posterior_draws_and_agrees_with_pesummarys_copy():
    release = catalog("data:GW170817_GWTC-1.hdf5")
    assert (release.counts[0], release.bounds("lambda_2")) == (8078, (0, 5000))
    assert catalog("data:GW170817_GWTC-1.hdf5", label="*highSpin").counts[0] == 4041
    assert_rejected(lambda: catalog("data:GW170817_GWTC-1.hdf5", label="*_prior"), "no label matches")
    copy = catalog("data:pesummary_GW170817_two_labels.h5", label="*lowSpin", prior={"preset": "GWTC-1"})
    full_table, partial_table = release.table(TIDAL), copy.table(TIDAL)
    assert all(np.array_equal(full_table.columns[name][:1000], partial_table.columns[name]) for name in TIDAL)
    assert_differ_by_a_constant(full_table.log_prior[:1000], partial_table.log_prior)


def test_bilbys_tutorial_prior_is_flat_in_chirp_mass_not_in_components():
    table = catalog("data:bilby_GW150914_result.json").table(["mass_1", "mass_2"])
    m1, m2 = table.columns.values()
    assert table.log_prior == pytest.approx(np.log((m1 * m2) ** 0.6 / (m1 + m2) ** 0.2 / m1**2 / 1.25))
    assert_rejected(lambda: catalog("data:bilby_GW150914_result.json").table(["a_1"]), "fixes a_1")


def test_bilby_pipes_prior_is_uniform_in_the_source_frame():
    table = catalog("data:bilby_injection_result.hdf5").table(["mass_1_source", "mass_2_source", "redshift"])
    z = table.columns["redshift"]
    assert_differ_by_a_constant(
        table.log_prior, np.log(Planck15.differential_comoving_volume(z).value * (1 + z)), 0.01
    )


def test_pycbcs_stored_prior_is_the_presets(data):
    requested = ["mass_1", "mass_2", "luminosity_distance", "a_1", "a_2", "tilt_1", "tilt_2"]
    table = catalog("data:pycbc_GW170104_posteriors_thinned.hdf", prior={"preset": "GWTC-1"}).table(requested)
    with h5py.File(data / "formats" / "pycbc_GW170104_posteriors_thinned.hdf") as file:
        angles = np.log(np.sin(file["samples/inclination"][()]) * np.cos(file["samples/dec"][()]))
        assert_differ_by_a_constant(table.log_prior + angles, file["likelihood_stats/prior"][()], 1e-3)


@pytest.mark.parametrize(
    ("file", "column", "count"),
    [
        ("lalinference_bns_posterior_samples.dat", "lambda_tilde", 1996),
        ("GW170817_spectral_mass_lambda_radius.dat", "mass_1_source", 2396),
        ("pesummary_linefit_mcmc_chains.h5", "m", 138_528),
    ],
)
def test_every_row_is_read_and_no_prior_is_assumed(file, column, count):
    events = catalog(f"data:{file}")
    assert len(events.samples([column]).columns[column]) == count
    assert not events.has_prior([column])


def test_a_model_of_masses_alone_needs_the_prior_of_masses_alone():
    assert_rejected(lambda: catalog(GWTC_3[0], frame="source").table(SEVEN[:2]), "redshift", "preset")
    events = catalog(GWTC_3[0], frame="source", prior={"preset": "GWTC-3"})
    mass, z = events.samples(["mass_1_source", "redshift"]).columns.values()
    assert events.table(SEVEN[:2]).log_prior == pytest.approx(np.log(mass * (1 + z) ** 2))
