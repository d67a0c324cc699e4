import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import popinfer
from popinfer.stacking.pulsars import Nicer
from tests.stacking.reference import EOS_PRIORS, TOV, compute_scatter

TABLE = {"task": "combine", "priors": EOS_PRIORS | {"mmin": 1.0, "mmax": 2.0}}


@pytest.mark.parametrize("mass", [1.4, 2.1])
def test_mass_and_radius_match_quadrature(mass, prior, rng, tmp_path):
    star = stats.multivariate_normal([mass, 12.0], [[0.08**2, 0.02], [0.02, 0.7**2]])
    pd.DataFrame(star.rvs(8000, rng), columns=["Mass", "Radius"]).to_csv(tmp_path / "star.csv", index=False)
    points = {name: values[:400] for name, values in prior.columns.items()}
    masses = mass + np.linspace(-0.35, 0.35, 500)
    radii = np.nan_to_num(TOV.predict(TOV.eos.matrix(points), masses).radii)
    expected = np.log(star.pdf(np.stack(np.broadcast_arrays(masses, radii), axis=-1)).sum(axis=1))
    actual = popinfer.likelihood(TABLE | {"nicer": [{"file": tmp_path / "star.csv"}]})(points)
    assert compute_scatter(actual, expected, max_drop=3) < 0.08


def test_a_pulsar_bounds_the_maximum_mass(prior):
    actual = popinfer.likelihood(TABLE | {"pulsar": [{"mass": 2.3, "error": 0.1}]})(prior.columns)
    assert actual == pytest.approx(special.log_ndtr((prior.derived["max_mass"] - 2.3) / 0.1), abs=0.01)


def test_radii_in_metres_are_rejected(rng, tmp_path):
    rows = {"mass": rng.normal(1.4, 0.1, 500), "radius": rng.normal(12e3, 1e3, 500)}
    pd.DataFrame(rows).to_csv(tmp_path / "star.csv", index=False)
    with pytest.raises(popinfer.UserError, match="Give it in km"):
        popinfer.check(TABLE | {"nicer": [{"file": tmp_path / "star.csv"}]})


@pytest.fixture
def write_nicer_table(rng, tmp_path):
    def write_table(file):
        rows = {"mass": rng.normal(2.073, 0.069, 500), "radius": rng.normal(12.5, 1, 500)}
        pd.DataFrame(rows).to_csv(tmp_path / file, index=False)
        return {"file": tmp_path / file}

    return write_table


@pytest.mark.parametrize(
    ("files", "pulsars", "message"),
    [
        (["star.csv"], [{"mass": 2.08, "error": 0.07}], "seem to be one star"),
        (["J0740.csv"], [{"mass": 2.14, "error": 0.095}], "seem to be one star"),
        (["J0740_a.csv"], [{"mass": 2.3, "error": 0.01, "name": "PSR J0740+6620"}], "are one star"),
        (["J0740_a.csv", "j0740_b.csv"], [], "are one star"),
        ([], [{"mass": 2.08, "error": 0.07}] * 2, "listed twice"),
    ],
)
def test_one_star_is_not_counted_twice(files, pulsars, message, write_nicer_table):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(TABLE | {"nicer": [write_nicer_table(file) for file in files], "pulsar": pulsars})


def test_stars_of_similar_mass_are_distinguished(write_nicer_table):
    pulsars = [{"mass": 2.01, "error": 0.04}, {"mass": 1.97, "error": 0.04}]
    pulsars.append({"mass": 2.08, "error": 0.07, "name": "J1810+1744"})
    table = TABLE | {"nicer": [write_nicer_table("J0740.csv")], "pulsar": pulsars}
    assert "counts twice" not in str(popinfer.check(table))
    assert "counts twice" in str(popinfer.check(table, overrides={"eos.min_max_mass": 2.01}))


def test_a_pulsar_lowers_the_default_cut():
    """The posterior of the maximum mass is that under a cut far below the pulsar."""
    table = TABLE | {"pulsar": [{"mass": 1.85, "error": 0.02}], "combiner": [{"effective_samples": 1000}]}
    table["priors"] = table["priors"] | {"gamma_2": 2.6, "gamma_3": 2.2, "gamma_1": 3.0}
    points = np.column_stack([np.linspace(34.1, 34.8, 300), np.full((300, 3), [3.0, 2.6, 2.2])])
    max_mass = TOV.predict(points, np.empty(0)).max_mass
    expected = np.average(max_mass < 2.01, weights=special.ndtr((max_mass - 1.85) / 0.02))
    draws = popinfer.run(table, quiet=True)["hierarchical"]["posterior"]["max_mass"]
    assert expected > 0.15
    assert float((draws < 2.01).mean()) == pytest.approx(expected, abs=0.04)


def test_only_a_heavy_star_lowers_the_cut_and_a_given_cut_stays(write_nicer_table, rng, tmp_path):
    np.savetxt(tmp_path / "light.txt", rng.normal([1.4, 12], [0.1, 1], (500, 2)), header="mass radius")
    heavy = {"task": "combine", "nicer": [write_nicer_table("heavy.csv")], "eos": "spectral"}
    assert "spectral, by tov; maximum mass at least 1.7" in str(popinfer.check(heavy))
    assert "at least 1.97 " in str(
        popinfer.check(heavy | {"eos": {"plugin": "spectral", "min_max_mass": 1.97}})
    )
    assert "at least 2.01 " in str(popinfer.check(TABLE | {"nicer": [{"file": tmp_path / "light.txt"}]}))


@pytest.fixture
def weighted_rows(rng):
    """Uniform rows whose weights make a Gaussian about 1.3 M☉ and 11.5 km."""
    points = rng.uniform([1, 9], [2.4, 16], (20_000, 2))
    return np.column_stack([points, stats.norm.pdf(points, [1.3, 11.5], [0.04, 0.3]).prod(axis=1) + 1e-300])


@pytest.mark.parametrize(
    ("header", "transform", "options"),
    [
        ("mass radius posterior_weight", lambda rows: rows, {}),
        ("M R logwt", lambda rows: np.column_stack([rows[:, :2], np.log(rows[:, 2])]), {}),
        ("Mass (Msun)  Radius (m)  weight", lambda rows: rows * [1, 1000, 1], {}),
        ("mass radius w", lambda rows: rows, {"rename": {"w": "weight"}}),
        ("", lambda rows: rows[:, ::-1], {"columns": ["weight", "radius", "mass"]}),
    ],
)
def test_weights_and_units_are_read(header, transform, options, weighted_rows, tmp_path):
    np.savetxt(tmp_path / "star.dat", transform(weighted_rows), "%.6e", header=header)
    star = Nicer.from_table({"file": tmp_path / "star.dat", **options})
    assert "1.30 M☉ and 11.5 km" in star.describe()
    assert star.masses == pytest.approx((1.3 - 0.2, 1.3 + 0.2), abs=0.03)


@pytest.mark.parametrize(("header", "message"), [("", "columns = .*mass, radius"), ("m r w", "rename = ")])
def test_unknown_columns_are_rejected(header, message, weighted_rows, tmp_path):
    np.savetxt(tmp_path / "star.dat", weighted_rows[:200], header=header)
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(TABLE | {"nicer": [{"file": tmp_path / "star.dat"}]})


def test_hdf5_is_read_and_its_columns_are_checked(weighted_rows, tmp_path):
    with h5py.File(tmp_path / "star.h5", "w") as file:
        file.update(dict(zip(("mass_msun", "radius_km", "w"), weighted_rows.T, strict=True)))
    with pytest.raises(popinfer.UserError, match=r"unrecognised column.*'w'"):
        Nicer.from_table({"file": tmp_path / "star.h5"}).describe()
    star = Nicer.from_table({"file": tmp_path / "star.h5", "rename": {"w": "weight"}})
    assert "1.30 M☉ and 11.5 km" in star.describe()


def test_nicer_contour_encloses_90_percent(write_nicer_table):
    table = TABLE | {"nicer": [write_nicer_table("J0740.csv")], "combiner": [{"effective_samples": 50}]}
    outline = popinfer.run(table, quiet=True)["hierarchical"]["bands/radius"]["star_1"]
    distances = np.hypot((outline["mass_of_star_1"] - 2.073) / 0.069, outline - 12.5)
    assert np.median(distances) == pytest.approx(stats.chi(2).ppf(0.9), rel=0.1)
