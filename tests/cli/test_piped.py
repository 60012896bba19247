import pytest

from tests.cli.on_call import ended, mixed_array, rebatch

LONG = "No space left on device while " + "writing the output " * 8


@pytest.mark.parametrize("command", ["list", "show work", "show full", "tasks work", "explain full", "sites"])
def test_piped_output_is_not_padded(world, command):
    mixed_array(world)
    ended(world, "full", 1, log=LONG)
    lines = rebatch(*command.split()).stdout.splitlines()
    assert lines and lines == [line.rstrip() for line in lines]


@pytest.mark.parametrize(("command", "status"), [("show", 0), ("wait", 1), ("explain", 0)])
def test_piped_output_is_not_wrapped(world, monkeypatch, command, status):
    monkeypatch.setenv("COLUMNS", "40")
    ended(world, "full", 1, log=LONG)
    assert LONG.strip() in rebatch(command, "full", status=status).stdout


def test_a_piped_row_is_not_wrapped(world, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    ended(world, "full", 1, log=LONG)
    assert world.run("full").cohorts[0].reason in rebatch("tasks", "full").stdout
