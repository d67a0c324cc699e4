"""The assertions of the conformance checks."""

import functools
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from popinfer.plugin.base import Plugin
from popinfer.utils.errors import PluginError

BATCH_DEPENDENCE_MESSAGE = "returns different values for a point alone and for the same point in a batch."


class ConformanceError(AssertionError):
    """Its message is the predicate of a sentence whose subject is the plugin."""


def report_plugin_name[**P](check: Callable[P, None]) -> Callable[P, None]:
    """Make `check`, whose first argument is a plugin, fail with an `AssertionError` that names it."""

    @functools.wraps(check)
    def run_check(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            check(*args, **kwargs)
        except ConformanceError as error:
            plugin = next(each for each in (*args, *kwargs.values()) if isinstance(each, Plugin))
            raise AssertionError(f"{plugin.plugin or type(plugin).__name__} {error}") from error
        except PluginError as error:
            raise AssertionError(str(error)) from error

    return run_check


def assert_that(condition: Any, message: str) -> None:
    if not np.all(condition):
        raise ConformanceError(message)


def assert_shape(values: ArrayLike, shape: tuple[int, ...], description: str) -> None:
    assert_that(np.shape(values) == shape, f"returns {description} of shape {np.shape(values)}, not {shape}.")


def are_close(first: ArrayLike, second: ArrayLike, tolerance: float = 1e-5) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(first, second, tolerance, 0, equal_nan=True)


def assert_picklable(plugin: Plugin) -> None:
    """Call this after the plugin has been used, so that its caches are filled."""
    try:
        cloudpickle.dumps(plugin)
    except Exception as error:
        assert_that(False, f"cannot be pickled for a worker: {error!r}. Remove that from its attributes.")
