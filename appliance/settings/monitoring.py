"""Reading `mqtt_url` and `alert_url`. Both hold secrets, so no error quotes any part of them."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883, "ssl": 8883}
# The password reaches to the last @, so that it may be typed as it is.
_BROKER = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<user>[^:]+)(?::(?P<password>.*))?@)?"
    r"(?P<place>[^/@?#\s]+)(?P<prefix>(?:/[\w-]+)*)/?"
)
_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f:.]*:[0-9a-f:.]*", re.ASCII)


class Broker(NamedTuple):
    host: str
    port: int
    is_secure: bool
    user: str | None
    password: str | None
    # Where Home Assistant looks for devices.
    prefix: str


def parse_broker(text: str) -> Broker:
    parts = _BROKER.fullmatch(text.strip())
    scheme = parts and (parts["scheme"] or "mqtt").lower()
    if not (parts and scheme in _PORTS and (place := _host_and_port(f"//{parts['place']}"))):
        raise ValueError("it is not a broker's address")
    host, port = place
    user, password = (it and unquote(it) for it in parts.group("user", "password"))
    prefix = parts["prefix"].strip("/") or "homeassistant"
    return Broker(host, port or _PORTS[scheme], scheme in ("mqtts", "ssl"), user, password, prefix)


def parse_receiver(text: str) -> str:
    url = text.strip()
    if not (
        re.fullmatch(r"(?i)https?://[^\s#]+", url) and url.isprintable() and _host_and_port(url)
    ):
        raise ValueError("it is not a web address")
    return url


def _host_and_port(url: str) -> tuple[str, int | None] | None:
    try:
        host, port = urlsplit(url).hostname, urlsplit(url).port
    except ValueError:
        return None
    return (host, port) if host and _HOST.fullmatch(host) and port != 0 else None
