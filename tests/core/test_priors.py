import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popinfer import UserError
from popinfer.priors import Priors, parse_prior

NOTATIONS = [
    "Uniform(minimum=-1, maximum=3)",
    "Uniform(0, 2 * np.pi, name='phase', boundary='periodic')",
    "LogUniform(0.1, 100)",
    "PowerLaw(2, 10, 500)",
    "PowerLaw(-2.35, 5, 80)",
    "Gaussian(70, 5)",
    "TruncatedNormal(1.3, 0.2, 1, 2)",
    "LogNormal(0.5, 0.3)",
    "Beta(2, 5, 0, 0.9)",
    "Sine()",
    "Cosine()",
    "AlignedSpin(a_prior=Uniform(0, 0.05))",
    "UniformInComponentsChirpMass(1.1, 1.3)",
    "UniformInComponentsMassRatio(0.125, 1)",
    "UniformComovingVolume(10, 3000, name='luminosity_distance')",
    "UniformSourceFrame(10, 3000, name='luminosity_distance')",
    "UniformSourceFrame(0.01, 1, name='redshift')",
]


@pytest.mark.parametrize("notation", NOTATIONS)
def test_prior_matches_bilby(notation):
    import bilby

    names = {**vars(bilby.core.prior), **vars(bilby.gw.prior), "np": np}
    theirs, ours = eval(notation, names), parse_prior(notation)
    shares = np.array([0.01, 0.2, 0.45, 0.7, 0.99])
    values = ours.quantile(shares)
    # bilby tabulates some of these, and its Planck15 has radiation and neutrinos.
    np.testing.assert_allclose(values, theirs.rescale(shares), rtol=2e-3)
    np.testing.assert_allclose(ours.log_prob(values), theirs.ln_prob(values), atol=3e-3)
    np.testing.assert_allclose(ours.cdf(values), shares, atol=1e-9)
    assert parse_prior(repr(ours)) == ours
    np.testing.assert_allclose(parse_prior(repr(theirs)).quantile(shares), values)


def test_density_is_zero_outside_the_bounds():
    assert np.isneginf(parse_prior("PowerLaw(2, 1, 2)").log_prob([0.5, 2.5, np.nan])).all()


@pytest.mark.parametrize(
    ("notation", "cause"),
    [
        ("Uniform(3, 1)", "no support"),
        ("Uniform(0, inf)", "no support"),
        ("LogUniform(0, 1)", "no support"),
        ("Gaussian(0, -1)", "sigma"),
        ("Sine(0, 180)", "radians"),
        ("Unifrom(0, 1)", "Did you mean 'Uniform'"),
        ("Uniform(1)", "maximum"),
        ("Uniform('a', 'b')", "number"),
        ("9 ** 9 ** 9 ** 9", "cannot read"),
        ("Uniform(0, 1)" + " " * 3000, "at most"),
        ("-" * 1500 + "1", "at most 100 levels"),
        pytest.param("WeightedCategorical(" + "-" * 100_000 + "1)", "at most 100 levels", id="parser limit"),
        ([0, 1], "not a prior"),
        (True, "not a prior"),
    ],
)
def test_invalid_prior_error_names_the_cause(notation, cause):
    with pytest.raises(UserError, match=cause):
        parse_prior(notation)


def test_prior_text_is_never_executed(tmp_path):
    with pytest.raises(UserError):
        parse_prior(f"Uniform(0, open({str(tmp_path / 'made')!r}, 'w'))")
    assert not (tmp_path / "made").exists()


ATOMS = st.sampled_from(["0", "1", "-1", "2.5", "1e308", "1e-320", "inf", "pi", "None", "'x'", "True", "1/0"])
NAMES = st.sampled_from(sorted({text.split("(")[0] for text in NOTATIONS} | {"Categorical", "FlatLambdaCDM"}))
CALLS = st.recursive(
    ATOMS, lambda inner: st.builds(lambda n, a: f"{n}({', '.join(a)})", NAMES, st.lists(inner, max_size=4))
)


@given(st.text() | CALLS)
def test_any_text_parses_or_raises_user_error(text):
    with contextlib.suppress(UserError):
        assert np.isfinite(parse_prior(text).quantile(np.array([0.5]))).all()


def test_the_order_of_priors_changes_no_draw():
    specs = {"b": "Uniform(10, 11)", "a": "Uniform(0, 1)", "c": 3}
    first, second = (Priors(dict(order(specs.items()))) for order in (list, reversed))
    np.testing.assert_equal(
        first.sample(np.random.default_rng(1), 5), second.sample(np.random.default_rng(1), 5)
    )


def test_given_priors_are_checked_against_the_parameters():
    with pytest.raises(UserError, match="Did you mean 'alpha_chi'"):
        Priors.over({"alpha_chi": 1}, {"alpha_ch": 2})
    with pytest.raises(UserError, match="no default prior exists for mmin"):
        Priors.over({"mmin": None}, {})
