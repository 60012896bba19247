"""The web console: server-rendered pages on loopback, which read the ledger and publish commands."""

from rebatch.console.app import serve

__all__ = ["serve"]
