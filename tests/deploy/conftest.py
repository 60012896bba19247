import pytest

from tests.deploy.plans import Plan
from tests.deploy.scenarios import record_scenarios


@pytest.fixture(scope="session")
def plan(tmp_path_factory):
    """The example that sets every input. Plans are slow, so the tests that use them share an xdist group."""
    return Plan("shared-vpc", tmp_path_factory.mktemp("plan"), whole_package=True)


@pytest.fixture(scope="session")
def minimal_plan(tmp_path_factory):
    return Plan("minimal", tmp_path_factory.mktemp("plan"), whole_package=False)


@pytest.fixture(scope="session")
def recording(plan):
    return record_scenarios(plan)
