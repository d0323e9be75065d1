"""Checking the addresses and user names that the owner lists.

These run as a value is typed, and never on one that is stored: earlier releases let more through.
"""

import re
from urllib.parse import urlsplit

from appliance.settings.typed import keyword

_HOST = re.compile(r"[\w-]+(\.[\w-]+)*\.?|[\da-f]*:[\da-f:.]+")


def web_address(text: str) -> str:
    """A web server's address, whose scheme may be left out."""
    address = text.strip()
    if _scheme(address) not in ("", "http", "https"):
        raise ValueError
    return address


def sites(entry: str) -> list[str]:
    """Host names or origins. Spaces part "a.org b.org", but make no three hosts of a sentence."""
    if "*" in entry:
        raise ValueError("there are no wildcards: name each in full, or give the app a key")
    found = keyword(entry).split()
    if len(found) > 1 and not all(re.search(r"\w[.:]\S", word) for word in found):
        raise ValueError
    for word in found:
        _scheme(word)
    return found


def users(entry: str) -> list[str]:
    """A name may have spaces, and an e-mail address may not."""
    found = entry.split()
    if all("@" in word for word in found):
        return found
    if "@" in entry:
        raise ValueError("give a user name or an e-mail address, with commas between people")
    return [" ".join(found)]


def _scheme(address: str) -> str:
    """Raises ValueError for what is no address."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        is_address = parts.port != 0 and _HOST.fullmatch(parts.hostname or "")
    except ValueError:
        is_address = False
    if not is_address or re.search(r"\s", address):
        raise ValueError
    return parts.scheme
