"""The origin of samples, for error messages."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from popinfer.catalog.reader import Samples
from popinfer.utils.errors import UserError

_READ_ERRORS = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, MemoryError, zlib.error)


class SampleInput(NamedTuple):
    samples: Samples
    origin: str = "samples"
    """The file's name."""
    format: str = "in memory"
    """The reader's name."""


@contextmanager
def attribute_errors_to(origin: object) -> Iterator[None]:
    """Convert errors raised in the block to a `UserError` that names `origin`."""
    try:
        yield
    except UserError as error:
        if str(error).startswith((f"{origin}: ", f"cannot read {origin} ")):
            raise
        raise type(error)(f"{origin}: {error}") from None
    except _READ_ERRORS as error:
        raise UserError(
            f"cannot read {origin} ({type(error).__name__}: {error!s:.200}). "
            "Check that it is complete and is a file of samples."
        ) from error
