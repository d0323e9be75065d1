"""A daemon on every address of a network namespace, called from addresses that are not its own."""

import sys
from pathlib import Path

import httpx

from tests.support import namespace
from tests.support.credentials import bearer, new_key
from tests.support.daemon import Daemon

BOARD_V6 = "2001:db8:0:1::5"
WITHOUT_A_KEY = {
    "192.168.7.9": 200,
    "100.101.102.103": 200,
    "203.0.113.6": 401,
    "2001:db8:0:1::99": 200,
    "fd7a:115c:a1e0::9": 200,
    "2001:db8:0:2::99": 401,
}


def status(daemon, sender, headers=None):
    board = httpx.URL(daemon.url).copy_with(host=BOARD_V6 if ":" in sender else "192.168.7.2")
    with httpx.Client(transport=httpx.HTTPTransport(local_address=sender), timeout=120) as client:
        return client.get(board.join("/v1/models"), headers=headers).status_code


def main(folder):
    namespace.enter()
    for address in ("203.0.113.5/24", "192.168.7.2/24", f"{BOARD_V6}/128"):
        namespace.ip(f"address add {address} dev lo")
    # The senders' packets come back to loopback, although no interface has their addresses.
    for network in ("100.64.0.0/10", "2001:db8::/32", "fd7a::/16"):
        namespace.ip(f"route add local {network} dev lo")
    Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")

    with Daemon(folder, ROCKLING_HOST="::") as daemon:
        assert (found := {s: status(daemon, s) for s in WITHOUT_A_KEY}) == WITHOUT_A_KEY, found
        key = bearer(new_key(daemon, "away"))
        assert all(status(daemon, sender, key) == 200 for sender in WITHOUT_A_KEY)

        namespace.ip("address add 2001:db8:0:2::5/64 dev lo")
        assert status(daemon, "2001:db8:0:2::99") == 200, "a new prefix counts at once"

        link = daemon.admin.post("/link").json()["url"]
        assert link.startswith("http://192.168.7.2:"), link


if __name__ == "__main__":
    main(Path(sys.argv[1]))
