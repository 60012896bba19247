"""What the ledger's leases assume of the calls that they cover."""

CALL_TIMEOUT_S = 30
"""How long a call that changes a job may take. A claim's lease outlasts it."""
