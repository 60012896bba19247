import pytest

from tests.rules.world import MemoryWorld
from tests.world import World


@pytest.fixture
def world_class(request):
    return World if request.config.getoption("--real-clients") else MemoryWorld
