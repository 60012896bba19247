"""Ctrl-C ends the process, whatever state it leaves Google's clients in."""

import subprocess
import sys

# Like a gRPC channel with a half-started call, `channel` never finishes closing.
PROGRAM = """
import threading
from rebatch.cli import show

class Channel:
    def __del__(self, wait=threading.Event().wait):
        wait()

def interrupted(**options):
    raise KeyboardInterrupt

channel = Channel()
show.show.callback = interrupted
import rebatch.__main__
"""


def test_an_interrupted_command_does_not_wait_for_its_connections_to_close():
    command = [sys.executable, "-c", PROGRAM, "show", "align-42"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert ended.returncode == 130
    assert "interrupted" in ended.stderr and "Traceback" not in ended.stderr
