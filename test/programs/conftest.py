import pytest

from programs.stage import Stage


@pytest.fixture
def stage():
    with Stage() as made:
        yield made
