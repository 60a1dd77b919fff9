import pytest

from programs.stage import Stage
from programs.tenants import Site


@pytest.fixture
def stage():
    with Stage() as made:
        yield made


@pytest.fixture
def site(processes):
    return Site(processes)
