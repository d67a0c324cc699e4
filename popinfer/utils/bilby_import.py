"""Importing bilby without its effects on the process."""

import logging
import sys
from typing import Any


def import_bilby() -> Any:
    """Return the `bilby` module. Call this also before importing a library that imports bilby.

    On import, bilby parses `sys.argv`, exits on options that it mistakes for its own, and adds a log handler
    at level INFO. If the caller's program has imported bilby already, its log level is left unchanged.
    """
    if "bilby" not in sys.modules:
        arguments, sys.argv = sys.argv, sys.argv[:1]
        try:
            import bilby  # noqa: F401 (deferred: it takes seconds)
        finally:
            sys.argv = arguments
        logging.getLogger("bilby").setLevel(logging.WARNING)
    return sys.modules["bilby"]
