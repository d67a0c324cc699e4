"""Tables of hosts, and samples whose cosmology is not stated."""

import numpy as np
import pytest

import popinfer
from popinfer.catalog import Catalog
from popinfer.physics import cosmology
from popinfer.stacking.hosts import Counterpart
from tests.stacking.reference import make_config
from tests.stacking.test_distances import FREE_H0_PRIORS, SAMPLING_PRIORS, draw_event_samples

RA, DEC = 2.0, -0.5


@pytest.fixture
def load_hosts(rng, tmp_path):
    def load(text, spread=0.05, **options):
        sky = {"ra": rng.normal(RA, spread, 500), "dec": rng.normal(DEC, spread, 500)}
        (tmp_path / "hosts.csv").write_text(text)
        table = {"event": "a", "hosts": tmp_path / "hosts.csv", "velocity_error": 0, **options}
        return Counterpart.from_table(table).load(Catalog.from_events({"a": sky}))

    return load


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("Name,z,z_err,prob\n", {}),
        ("objid,z_CMB,e_z,Weight\n", {}),
        ("galaxy,redshift,sigma_z,probability\n", {}),
        ("Bmag,z,dz,L\n", {"rename": {"dz": "redshift_error", "L": "weight"}, "ignore_columns": ["Bmag"]}),
        ("", {"columns": ["id", "redshift", "redshift_error", "weight"]}),
    ],
)
def test_errors_and_weights_are_read(header, options, load_hosts):
    hosts = load_hosts(f"{header}7,0.02,0.001,0.25\n8,0.03,0.004,0.75\n", **options)
    assert np.ravel([hosts.redshifts, hosts.errors, hosts.weights]) == pytest.approx(
        [0.02, 0.03, 0.001, 0.004, 0.25, 0.75]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z,Bmag\n0.02,14.1\n", r'ignore_columns = \["Bmag"\]'),
        ("Name,cz,distance\ng,6000,80.5\n", "no redshift column.*would assume H0"),
        ("z\n0.02\n-1\n", "line 3: the redshift is below"),
        ("z,z_err\n0.02,-1\n", "redshift_error is not between"),
        ("z,prob\n0.02,-1\n", "weight is negative"),
        ("z,ra\n0.02,2.0\n", "only one of ra and dec"),
        ("z,ra,dec\n0.02,114.59,-28.65\n", r"ra \[deg\]"),
        ("z,ra,dec\n0.02,5.0,0.5\n", "no host lies at the sky position"),
    ],
)
def test_invalid_table_error_names_the_cause(text, message, load_hosts):
    with pytest.raises(popinfer.UserError, match=message):
        load_hosts(text)


def test_velocities_are_read_once_renamed(load_hosts):
    hosts = load_hosts("Name,cz,distance\ng,5995.85,10\n", rename={"cz": "hubble_velocity"})
    assert hosts.redshifts == pytest.approx([0.02])


def test_a_blueshifted_host_is_dropped_with_a_note(load_hosts):
    hosts = load_hosts("z\n0.02\n-0.001\n0.03\n")
    assert hosts.redshifts.tolist() == [0.02, 0.03]
    assert "Dropped 1 of the hosts" in hosts.notes[0]


@pytest.mark.parametrize(("header", "scale"), [("z,ra,dec", 1), ("z,RA [deg],dec_deg", 180 / np.pi)])
def test_a_fixed_position_selects_its_host(header, scale, load_hosts):
    rows = [(0.01, RA + 1e-3, DEC), (0.04, RA + 5e-5, DEC), (0.02, RA - 2, 0.3)]
    text = header + "\n" + "".join(f"{z},{ra * scale},{dec * scale}\n" for z, ra, dec in rows)
    hosts = load_hosts(text, spread=0, complete_to=0.03)
    single = Counterpart.from_table({"event": "a", "redshift": 0.04, "velocity_error": 0}).load(None)
    assert hosts.compute_density_ratio(0.02) == pytest.approx(single.compute_density_ratio(0.02))


def test_a_fixed_position_with_no_host_is_rejected(load_hosts):
    with pytest.raises(popinfer.UserError, match=r"the nearest is 0\.573°"):
        load_hosts(f"z,ra,dec\n0.02,{RA},{DEC + 0.01}\n", spread=0)


@pytest.mark.parametrize("stored", ["luminosity_distance", "redshift"])
def test_a_free_H0_needs_the_cosmology_of_source_frame_samples(stored, rng):
    samples = draw_event_samples(rng, (1.85, 1.6), 1000, (170, 400), size=500)
    redshift = cosmology.distance_to_redshift(samples["luminosity_distance"], 90.0)
    converted = {f"mass_{i}_source": samples[f"mass_{i}"] / (1 + redshift) for i in (1, 2)}
    converted |= {name: (samples | {"redshift": redshift})[name] for name in ("lambda_1", "lambda_2", stored)}
    table = make_config({"a": converted}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS)
    with pytest.raises(popinfer.UserError, match=r"catalog\.cosmology"):
        popinfer.check(table)
    table["catalog"]["cosmology"] = {"H0": 90.0}
    points = {"H0": np.linspace(60, 100, 5)}
    expected = popinfer.likelihood(make_config({"a": samples}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS))(
        points
    )
    assert popinfer.likelihood(table)(points) == pytest.approx(expected, abs=0.05)
