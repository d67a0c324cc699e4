"""Make SIGINT and SIGTERM stop a run even if the exception that their handler raises is swallowed.

numba converts it to a SystemError, which looks like a failed job, and callbacks from C discard it.
"""

import functools
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_interruptions: list[BaseException] = []
_is_deferred = ContextVar("is_deferred", default=False)


def raise_if_interrupted() -> None:
    if _interruptions:
        raise _interruptions[0]


@contextmanager
def record_signals() -> Iterator[None]:
    """Record the signal handlers' exceptions, which `raise_if_interrupted` and the block's exit re-raise."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(_interruptions.clear)
            stack.callback(raise_if_interrupted)
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, functools.partial(_call_and_record, handler))
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay an interruption until the block exits. xarray deadlocks if interrupted while holding a lock."""
    try:
        with _is_deferred.set(True):
            yield
    finally:
        raise_if_interrupted()


def _call_and_record(handler: Callable[..., Any], *arguments: Any) -> None:
    try:
        handler(*arguments)
    except BaseException as interruption:
        _interruptions.append(interruption)
        if not _is_deferred.get():
            raise
