"""Keys, cookies and links are random, so a fast hash is enough to keep them off the disk."""

import hashlib
import hmac
import secrets


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def same(given: str, expected: str) -> bool:
    """In constant time, and never true of an empty secret."""
    return bool(expected) and hmac.compare_digest(given.encode(), expected.encode())
