"""Runs one emulator for a test."""

from contextlib import contextmanager

from rebatch.cloud.loopback import serve_grpc

NOW = 1_800_000_000.0


class Clock:
    now = NOW

    def __call__(self):
        return self.now


@contextmanager
def serving(*handlers):
    server = serve_grpc(handlers)
    try:
        yield server.host
    finally:
        server.stop()
