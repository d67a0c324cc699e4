import pytest

from tests.stacking.reference import PriorDraws


@pytest.fixture(scope="session")
def prior():
    return PriorDraws()
