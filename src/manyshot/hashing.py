"""The hash that stored keys are made with."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """A stable hash of JSON-like values. Stored keys depend on it: never change it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
