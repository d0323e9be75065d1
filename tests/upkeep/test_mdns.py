"""Announcing by mDNS, on a pretended home network inside a namespace of the test's own."""

import socket
import sys
from pathlib import Path

from zeroconf import ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

from tests.support import namespace
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.namespace import ip

KIND = "_http._tcp.local."


def test_the_appliance_is_found_by_name_and_follows_its_settings(tmp_path):
    assert namespace.run_isolated("tests.upkeep.test_mdns", tmp_path) == 0


def test_a_name_is_taken_as_it_is_typed(daemon):
    for typed in ("Attic-Pi", " attic-pi.local "):
        daemon.configure(mdns_name=typed)
        assert daemon.get("/config")["mdns_name"] == typed.strip().lower()
    refusal = daemon.admin.patch("/config", json={"settings": {"mdns_name": "attic pi"}})
    assert error_of(refusal, 400)["param"] == "mdns_name"


def on_a_home_network(folder):
    namespace.enter()
    ip("link add lan0 type veth peer name docker0")
    ip("address add 172.17.0.1/16 dev docker0")
    ip("link set docker0 up")
    ip("link set lan0 up")
    present = set()

    def note(name, state_change, **_):
        gone = state_change is ServiceStateChange.Removed
        (present.discard if gone else present.add)(name.partition(".")[0])

    with (
        Daemon(folder / "local") as local,
        Daemon(folder / "open", ROCKLING_HOST="0.0.0.0") as daemon,
    ):
        ip("address add 192.168.77.2/24 dev lan0")  # As DHCP does, after the daemon has started.
        with Zeroconf(["192.168.77.2"]) as neighbour:
            ServiceBrowser(neighbour, KIND, handlers=[note])
            eventually(lambda: present == {"rockling"})
            found = neighbour.get_service_info(KIND, f"rockling.{KIND}", 30_000)
            assert (found.server, found.parsed_addresses()) == ("rockling.local.", ["192.168.77.2"])
            assert daemon.url.endswith(f":{found.port}")
            assert found.decoded_properties == {"path": "/admin"}

            elsewhere = {"server": "attic.local.", "addresses": [socket.inet_aton("192.168.77.9")]}
            neighbour.register_service(ServiceInfo(KIND, f"printer.{KIND}", 80, **elsewhere))
            daemon.configure(mdns_name="Attic.local")
            eventually(lambda: present == {"printer", "attic-2"})

            daemon.configure(mdns=False)
            eventually(lambda: present == {"printer"})
        assert "mDNS" not in local.log
        assert "zeroconf" not in Path(f"/proc/{local.process.pid}/maps").read_text()


if __name__ == "__main__":
    on_a_home_network(Path(sys.argv[1]))
