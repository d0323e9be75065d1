"""Which addresses are the household's, and which are the board's own."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path

import psutil

Address = IPv4Address | IPv6Address

_PRIVATE = tuple(
    ip_network(network)
    for network in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
        "100.64.0.0/10",  # Tailscale
        *("::1/128", "fc00::/7", "fe80::/10"),
    )
)


def parse_address(text: str) -> Address | None:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def within(address: Address | None, networks: Iterable[str]) -> bool:
    return address is not None and any(address in ip_network(n, strict=False) for n in networks)


def is_at_home(address: Address | None) -> bool:
    if address is None:
        return False
    if any(address in network for network in _PRIVATE):
        return True
    # A home's IPv6 addresses are public, and their prefix changes, so it is looked up each time.
    # DHCPv6 hands out a /128, but the link is a /64 all the same.
    return address.version == 6 and within(
        address, (f"{own}/64" for _, own in _own(socket.AF_INET6) if not own.is_loopback)
    )


def lan_address() -> str | None:
    """The board's likeliest address for a browser: on the way to the router, not Docker's."""
    routes: list[list[str]] = []
    with suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    outward = {interface for interface, destination, *_ in routes if destination == "00000000"}
    candidates = [pair for pair in _own(socket.AF_INET) if not pair[1].is_loopback]
    candidates.sort(key=lambda pair: (pair[0] not in outward, not is_at_home(pair[1])))
    return str(candidates[0][1]) if candidates else None


def _own(family: socket.AddressFamily) -> list[tuple[str, Address]]:
    return [
        (interface, ip_address(entry.address.partition("%")[0]))
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == family
    ]
