import pytest

from tests.ui.helpers import MIDWAY, Viewed, faulty_fleet


@pytest.fixture
def viewed(rng):
    """With p1's first incident open."""
    (viewed := Viewed()).feed(faulty_fleet(rng)[: 2 * MIDWAY])
    return viewed


@pytest.fixture
def id(viewed):
    return viewed.incidents()[0]["id"]
