from pathlib import Path

from popinfer.testing import check_plugin


def test_grid():
    check_plugin("estimator", "grid", {"cells": 30})


def test_lambda_tilde():
    stars = Path(__file__).parents[1] / "stars.toml"
    check_plugin("combiner", "lambda-tilde", {"effective_samples": 100}, config=stars, trials=10)


def test_common_radius():
    check_plugin("source", "common-radius")


def test_universal_radius():
    # Across this prior the relation is off by up to 8% in radius; the check allows tolerance / 5 for radii.
    check_plugin("surrogate", "universal-radius", tolerance=0.45)
