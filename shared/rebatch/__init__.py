"""A serverless supervisor for Google Cloud Batch. These names are its Python API; the rest is private."""

from typing import TYPE_CHECKING

from rebatch.version import __version__ as __version__

__all__ = ["Policy", "cancel", "explain", "prepare", "replay", "status", "submit", "tasks", "wait"]

if TYPE_CHECKING:
    from rebatch.api import cancel, explain, prepare, replay, status, submit, tasks, wait
    from rebatch.core.policy import Policy
else:

    def __getattr__(name: str) -> object:
        """The API is imported on first use, since every function's cold start passes through this module."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rebatch import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
