import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import popinfer
from popinfer import UserError
from popinfer.tasks.config import MAX_DEPTH, parse_setting, read_config

CONFIG = """\
task = "population"  # spins, à la GWTC-3
[catalog]
files = ["événements 1/*.csv"]
[catalog.prior]
a_1 = "Uniform(0, 1)"
[[model]]
plugin = "beta-spin"
parameters = ["a_1"]
[priors]
alpha_chi = "Uniform(1, 10)"
beta_chi = "Uniform(2, 9)"
[[estimator]]
plugin = "emcee"
"""


@pytest.fixture
def config(tmp_path, rng):
    directory = tmp_path / "my [analysis]"
    (directory / "événements 1").mkdir(parents=True)
    for index in range(3):
        (directory / "événements 1" / f"e{index}.csv").write_text(
            "\n".join(["a_1", *map(str, rng.random(200))])
        )
    path = directory / "config.toml"
    path.write_text(CONFIG)
    return path


def test_a_config_saved_on_windows_is_the_same_config(config):
    expected = read_config(config).fingerprint
    config.write_bytes(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_config(config).fingerprint == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_reported(config, encoding):
    config.write_bytes(CONFIG.encode(encoding))
    with pytest.raises(UserError, match="UTF-8"):
        read_config(config)


def test_the_fingerprint_depends_on_content_not_order_or_location(config, tmp_path):
    original = read_config(config).fingerprint
    lines = CONFIG.splitlines()
    lines[9], lines[10] = lines[10], lines[9]
    config.write_text("\n".join(lines))
    config = config.parent.rename(tmp_path / "moved") / config.name
    assert read_config(config).fingerprint == original
    assert read_config(config, {"priors.beta_chi": "Uniform(2, 8)"}).fingerprint != original
    (config.parent / "événements 1" / "e0.csv").write_text("a_1\n0.5\n0.6")
    assert read_config(config).fingerprint != original


@pytest.mark.parametrize(
    ("old", "new", "fragments"),
    [
        ("*.csv", "absent.csv", ["absent.csv", "relative to the config"]),
        ("parameters =", "paramters =", ["paramters", "Did you mean 'parameters'"]),
        ('"emcee"', '"emce"', ["emce", "Did you mean 'emcee'"]),
        ('"population"', '"populaton"', ["Did you mean 'population'"]),
        ('["a_1"]', '["a_2"]', ["a_2"]),
        ('a_1 = "Uniform(0, 1)"', "", ["prior"]),
        ("[catalog]", '[catalog]\nframe = "lab"', ["frame", "source"]),
        ("Uniform(1, 10)", "Uniform(10, 1)", ["alpha_chi", "no support"]),
        ("Uniform(1, 10)", "Uniform(-5, -1)", ["alpha_chi"]),
        ("alpha_chi =", "alpha_ch =", ["Did you mean 'alpha_chi'"]),
        ("[[model]]", "[model]", ["[[model]]"]),
        ("1/*.csv", "1\\e0.csv", ["with /"]),
        ('"Uniform(1, 10)"', "Uniform(1, 10)", ["line 10", "quotes"]),
        ('plugin = "emcee"', 'plugin = "emcee"\n[[estimator]]\nplugin = "emcee"', ["label"]),
    ],
)
def test_an_invalid_config_is_reported_before_anything_is_written(config, tmp_path, old, new, fragments):
    config.write_text(CONFIG.replace(old, new))
    with pytest.raises(UserError) as error:
        popinfer.run(config, tmp_path / "out")
    assert all(fragment in str(error.value) for fragment in fragments), error.value
    assert not (tmp_path / "out").exists()


def test_an_invalid_config_exits_2_with_one_message(cli, config):
    run = cli("run", config, "--set", "estimator.0.plugin=emce")
    assert (run.returncode, run.stdout, len(run.stderr.splitlines())) == (2, "", 1)


def test_settings_reach_tables_and_lists(config):
    settings = [
        "seed=7",
        "priors.alpha_chi=Uniform(2, 3)",
        "estimator[0].label=a",
        "estimator.effective_samples=9",
    ]
    task = read_config(config, dict(map(parse_setting, settings))).task
    (method,) = task.methods
    assert (task.seed, task.priors["alpha_chi"].maximum) == (7, 3)
    assert (method.label, method.effective_samples) == ("a", 9)


@pytest.mark.parametrize(
    "text",
    ["x = " + "[" * 100_000, "a" + ".a" * 500_000 + " = 1", "#" * 3_000_000, "x = " + "9" * 100_000],
    ids=["lists", "keys", "size", "digits"],
)
def test_oversized_configs_are_rejected(config, text):
    config.write_text(text)
    with pytest.raises(UserError, match=r"at most|limit"):
        read_config(config)


def make_nested_list(depth):
    return [make_nested_list(depth - 1)] if depth else 1


def test_nesting_beyond_the_limit_is_rejected_from_any_source(config):
    too_deep, cyclic = make_nested_list(MAX_DEPTH), {"task": "population"}
    cyclic["catalog"] = cyclic
    for source, overrides in [(cyclic, {}), ({"seed": too_deep}, {}), (config, {"seed": too_deep})]:
        with pytest.raises(UserError, match=f"at most {MAX_DEPTH} levels"):
            read_config(source, overrides)
    for depth, message in [(MAX_DEPTH - 1, "seed: "), (MAX_DEPTH, "levels deep"), (5000, "levels deep")]:
        config.write_text(f"seed = {'[' * depth}1{']' * depth}\n{CONFIG}")
        with pytest.raises(UserError, match=message):
            read_config(config)


def test_a_nested_plugins_files_are_relative_to_the_config_and_are_recorded(config):
    (config.parent / "weights.txt").write_text("1\n2\n")
    eos = '{ plugin = "tabulated", name = ["SLY", "H4"], weights = "weights.txt" }'
    config.write_text(f'task = "combine"\neos = {eos}\npulsar = [{{ mass = 2.0, error = 0.1 }}]')
    assert read_config(config).files == (config.parent / "weights.txt",)


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text("abc_1(), ", max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["plugin", "a_1", "x"]), inner)
    ),
    max_leaves=4,
)
KEYS = (
    "task seed plugins priors priors.beta_chi cluster catalog catalog.files catalog.prior catalog.prior.a_1 \
catalog.frame model model.0 model.0.plugin model.0.parameters estimator estimator.label selection simulation"
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS.split()), VALUES)
def test_any_value_is_accepted_or_raises_user_error(config, key, value):
    with contextlib.suppress(UserError):
        assert popinfer.check(config, overrides={key: value})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(CONFIG)), st.integers(0, 5), st.binary(max_size=5))
def test_a_damaged_config_is_accepted_or_raises_user_error(config, start, deleted_count, noise):
    config.write_bytes(CONFIG.encode()[:start] + noise + CONFIG.encode()[start + deleted_count :])
    with contextlib.suppress(UserError):
        assert popinfer.check(config)


@pytest.mark.parametrize("key", ["estimator.plugin", "estimator.0.plugin"])
def test_an_override_creates_a_table_that_the_config_omits(key):
    config = {"task": "population", "simulation": {"events": 5}, "model": [{"plugin": "beta-spin"}]}
    assert "Methods: dynesty" in popinfer.check(config, overrides={key: "dynesty"})
