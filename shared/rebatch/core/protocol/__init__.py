"""Hints, commands and receipts, as they are on the wire."""
