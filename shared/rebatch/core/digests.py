"""Ids and spreads that are the same wherever and whenever they are worked out."""

import hashlib
import json
import uuid


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def jitter(*seed: object) -> float:
    """A factor from 0.5 to 1.5 that differs between runs but needs no source of chance."""
    return 0.5 + int(digest(*seed)[:8], 16) / 16**8


def digest_of_json(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True))


def request_id_from(*parts: object) -> str:
    """Batch takes only a UUID."""
    return str(uuid.UUID(digest(*parts)[:32], version=4))
