import numpy as np
import pytest

import popinfer
from popinfer.priors.notation import parse_prior
from tests.stars import references as ref

COLUMNS = ["radius", "mass", "lambda"]


def make_curve(max_mass=2.1, radius=12.0, end=1.3, size=60):
    """Closed-form stars along a parameter t, with the maximum mass at t = 1 and an unstable branch after."""
    return np.column_stack(compute_stars(np.linspace(0.15, end, size), max_mass, radius))


def compute_stars(t, max_mass=2.1, radius=12.0):
    masses, radii = max_mass * np.sin(np.pi / 2 * t), radius * (1 - 0.15 * t**3)
    return radii, masses, 2 / 3 * 0.14 * np.exp(-1.8 * t) * (radii / (1.476625 * masses)) ** 5


def load_curve(path, rows, **options):
    np.savetxt(path, rows)
    return popinfer.load("eos", "tabulated", **{"files": [path], "columns": COLUMNS} | options)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_curve_gives_its_stable_branch(direction, tmp_path):
    eos = load_curve(tmp_path / "a.dat", make_curve()[::direction])
    radii, masses, lambdas = compute_stars(np.array([0.2, 0.47, 0.8, 0.95]))
    stars = eos.solver.predict([], [*masses, 2.11])
    assert stars.max_mass == pytest.approx(2.1, rel=1e-5)
    np.testing.assert_allclose(stars.radii, [*radii, np.nan], rtol=1e-4)
    np.testing.assert_allclose(stars.lambdas, [*lambdas, np.nan], rtol=1e-3)


def test_compose_curve_matches_lal(data):
    eos = popinfer.load("eos", "tabulated", files=[data / "eos/compose_BSk24/eos.mr"], columns=COLUMNS)
    (lambdas, radii, *_), max_mass = ref.solve_lal_family("PCP_BSK24_BSK24", None, [1.4, 2.0])
    stars = eos.solver.predict([], [1.4, 2.0])
    assert (stars.max_mass, *stars.radii) == pytest.approx((max_mass, *radii), rel=3e-3)
    assert stars.lambdas == pytest.approx(lambdas, rel=0.02)


def test_tables_and_curves_in_one_set(tmp_path):
    eos = load_curve(tmp_path / "a.dat", make_curve(), name="H4", min_max_mass=2.05)
    stars = eos.solver.within_prior(np.array([[0.0], [1.0]]), np.ones((2, 1)))
    np.testing.assert_allclose(stars.max_mass, [np.nan, 2.1], rtol=1e-4)


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda rows: rows, {"columns": []}, "columns = "),
        (lambda rows: rows[:, [1, 0, 2]], {}, "order of its columns"),
        (lambda rows: rows * [1e3, 1, 1], {}, "implausible"),
        (lambda rows: rows[:, :2], {"columns": COLUMNS[:2]}, "lacks lambda"),
        (lambda rows: rows[rows[:, 1].argsort()], {}, "not monotonic"),
        (lambda rows: np.vstack([rows, make_curve(2.3)]), {}, "one equation of state in each file"),
        (lambda rows: np.vstack([rows, make_curve(1.9)]), {}, "one equation of state in each file"),
        (lambda rows: rows, {"max_sound_speed": 1}, "no sound speed"),
    ],
)
def test_invalid_curve_is_rejected(transform, options, message, tmp_path):
    with pytest.raises(popinfer.UserError, match=message):
        load_curve(tmp_path / "a.dat", transform(make_curve()), **options)


@pytest.fixture
def load_set(tmp_path):
    for number in 1, 2, 10:
        np.savetxt(tmp_path / f"{number}.dat", make_curve(), header="R M Lambda")

    def load(weights, patterns=("*.dat",)):
        if isinstance(weights, str):
            (tmp_path / "weights.txt").write_text(weights)
            weights = tmp_path / "weights.txt"
        files = [tmp_path / pattern for pattern in patterns]
        return popinfer.load("eos", "tabulated", files=files, weights=weights)

    return load


@pytest.mark.parametrize(
    ("weights", "patterns"),
    [
        ([1, 5, 2], ["*.dat"]),
        ("name,weight\n10,5\n2.dat,2\n1,1\n7,3\n", ["*.dat"]),
        (f"eos log_weight\n1 0\n2 {np.log(2)}\n10 {np.log(5)}\n", ["*.dat"]),
        ("1\n2\n5\n", ["?.dat", "??.dat"]),
    ],
)
def test_weights_are_matched_to_files(weights, patterns, load_set, rng):
    eos = load_set(weights, patterns)
    prior = parse_prior(repr(eos.default_priors()["eos_index"]))
    expected = [{"1.dat": 1 / 8, "2.dat": 2 / 8, "10.dat": 5 / 8}[name] for name in eos.labels("eos_index")]
    assert np.exp(prior.log_prob([0, 1, 2])) == pytest.approx(expected)
    assert np.bincount(prior.sample(rng, 20_000).astype(int)) / 20_000 == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("1\n2\n5\n", "numerical order"),
        ([1, 2], "2 values for 3"),
        ([1, -2, 3], "non-negative"),
        ("name weight\n1 1\n2 2\n", "no row named '10.dat'"),
        ("1 1\n2 2\n10 5\n", "have a header"),
    ],
)
def test_invalid_weights_are_rejected(weights, message, load_set):
    with pytest.raises(popinfer.UserError, match=message):
        load_set(weights)
