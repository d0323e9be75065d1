"""Who may use the app routes without a key: the household, but no web page that it visits."""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from appliance.errors import ForbiddenError, UnauthorizedError
from appliance.settings.appliance import Config

Address = IPv4Address | IPv6Address

_PRIVATE = (
    *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
    "100.64.0.0/10",  # Tailscale
    *("::1/128", "fc00::/7", "fe80::/10"),
)
_HOME_DOMAINS = (
    *(".local", ".lan", ".home", ".home.arpa", ".internal", ".localdomain"),
    *(".fritz.box", ".ts.net"),
)
_DESKTOP_SCHEMES = ("app", "tauri", "vscode-webview")
_FORWARDING_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip")


def check_household(peer: str, headers: Mapping[str, str], config: Config) -> None:
    if not _within(_client(peer, headers, config), _PRIVATE):
        raise UnauthorizedError(
            "This request comes from outside the home network, so it needs a valid key, "
            "sent as `Authorization: Bearer KEY`."
        )
    host = headers.get("host", "")
    name = _hostname(host)
    is_local = "." not in name or name.endswith(_HOME_DOMAINS) or _address(name) is not None
    if not is_local and name not in map(_hostname, config.allowed_hosts):
        raise ForbiddenError(
            f"The host name {name[:100]!r} is not a home network's. If it is yours, list it: "
            "rockling config allowed_hosts=NAME"
        )
    origin = headers.get("origin")
    if origin is not None and not _origin_allowed(origin.lower(), host.lower(), config):
        raise ForbiddenError(
            f"The web page at {origin[:100]!r} may not call Rockling. If it is yours, list it: "
            "rockling config allowed_origins=ORIGIN"
        )


def _client(peer: str, headers: Mapping[str, str], config: Config) -> Address | None:
    client = _address(peer)
    if not any(name in headers for name in _FORWARDING_HEADERS):
        return client
    if not _within(client, config.trusted_proxies):
        raise UnauthorizedError(
            f"This request was forwarded by {peer}, which is not a listed proxy. Send a valid "
            f"key, or list it: rockling config trusted_proxies={peer}"
        )
    # Each proxy appends whom it heard from, so only the right-hand end can be believed.
    for hop in reversed(headers.get("x-forwarded-for", "").split(",")):
        client = _address(hop.strip())
        if not _within(client, config.trusted_proxies):
            break
    return client


def _origin_allowed(origin: str, host: str, config: Config) -> bool:
    scheme, _, place = origin.partition("://")
    listed = (entry.lower() for entry in config.allowed_origins)
    return (
        scheme in _DESKTOP_SCHEMES
        or (bool(place) and place == host)
        or _hostname(origin) in ("localhost", "127.0.0.1", "::1")
        # A pasted address may carry a path, and a typed one may lack the scheme.
        or any(entry == place or f"{entry}/".startswith(f"{origin}/") for entry in listed)
    )


def _hostname(text: str) -> str:
    try:
        return (urlsplit(text if "://" in text else f"//{text}").hostname or "").rstrip(".")
    except ValueError:
        return text


def _address(text: str) -> Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _within(address: Address | None, networks: tuple[str, ...]) -> bool:
    return address is not None and any(address in ip_network(n, strict=False) for n in networks)
