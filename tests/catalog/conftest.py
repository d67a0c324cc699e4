import sys

import pytest


@pytest.fixture(scope="session")
def bilby():
    # Importing bilby parses sys.argv, which would hold pytest's arguments.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["pytest"])
        import bilby
    return bilby
