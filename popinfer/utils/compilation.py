"""The numba settings of every compiled function."""

from collections.abc import Callable
from typing import Any, cast

import numba

# Every fastmath flag that preserves the semantics of NaN and infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, and cache the machine code on disk.

    numba invalidates the cache only when the function's file changes, so keep its callees in that file.
    """
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": _FAST_MATH, "nogil": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install without a writable cache directory
        return cast(Function, numba.njit(**options)(function))
