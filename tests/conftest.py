import gc
import signal

import pytest

from tests.world import World


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    # The simulator's tests are the longest. Begun last, they would leave the other workers idle.
    items.sort(key=lambda item: "simulation" not in item.nodeid)


def pytest_collection_finish():
    # Google's libraries and the collected tests are millions of objects, which each full collection would walk.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--full-size", action="store_true", help="run the load scenarios at their full size")
    parser.addoption("--real-clients", action="store_true", help="run tests/rules through Google's clients")
    parser.addoption("--cgroup", action="store_true", help="let tests make a memory cgroup on this machine")


@pytest.fixture
def scaled(request):
    """A load scenario's size: the first with --full-size, and otherwise the second."""
    return lambda size, *, to: size if request.config.getoption("--full-size") else to


@pytest.fixture
def world_class():
    return World


@pytest.fixture
def make_world(world_class, monkeypatch):
    """Makes a `World`: give it a policy's text, and options for the Batch emulator."""
    worlds = []

    def make(policy="", **options):
        worlds.append(world_class(monkeypatch, policy, **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


@pytest.fixture
def world(make_world):
    return make_world()
