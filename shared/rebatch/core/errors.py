"""The error that every layer raises for input that a person must correct."""

from collections.abc import Iterator
from contextlib import contextmanager


class BadInput(ValueError):
    """Something that a person wrote is wrong. The message names the place and the fix."""


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Says which file a fault of the job is in, if it came from one."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{source}: {error}" if source else str(error)) from None
