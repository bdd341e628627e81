import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import World


@pytest.fixture
def world():
    """A calm cluster of two hosts. The checkers watch every start and write."""
    world = World()
    Checkers(world)
    return world
