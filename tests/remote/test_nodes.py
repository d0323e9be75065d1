"""One tiny model on a daemon and two nodes, all on loopback."""

import signal

import pytest

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.spec import spread
from appliance.settings.model import Loading
from appliance.settings.nodes import parse_nodes
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.nodes import Node


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, endless_file):
    folder = tmp_path_factory.mktemp("nodes")
    with Daemon(folder) as daemon, Node(folder / "1.log") as one, Node(folder / "2.log") as two:
        daemon.add("alone", endless_file, threads=1)
        daemon.add("spread", endless_file, threads=1, nodes=f"{one.address}, TCP://{two.address}/")
        yield daemon, one, two


def test_nodes_write_what_one_machine_writes(cluster):
    daemon, *nodes = cluster
    assert daemon.text("spread", max_tokens=16) == daemon.text("alone", max_tokens=16)
    peers = {link.raddr.port for link in daemon.worker("spread").net_connections("tcp4")}
    assert peers == {node.port for node in nodes}
    assert daemon.get("/models/spread")["memory"] < daemon.get("/models/alone")["memory"]


def test_a_node_that_dies_is_named_and_is_used_again_when_it_returns(cluster):
    daemon, _, node = cluster
    expected = daemon.text("spread")
    with daemon.endless("spread") as stream:
        next(stream)
        node.kill()
        *_, last = stream
    assert last["error"]["code"] == "unreachable"
    assert f"The node {node.address} has hung up" in last["error"]["message"]
    assert f"{node.address} does not answer" in error_of(daemon.complete("spread"), 503)["message"]
    daemon.set("spread", failover="alone")
    assert daemon.complete("spread").headers["x-rockling-failover"] == "alone"

    node.start()
    eventually(lambda: daemon.listed()["spread"]["state"] == "ready")
    assert daemon.text("spread") == expected and "spread" in daemon.loaded()


def test_a_node_listens_only_where_it_is_told(cluster):
    daemon, node, _ = cluster
    assert "--host" in daemon.refuses("node")
    assert "no authentication" in daemon.refuses("node", "--host", "0.0.0.0", "--port", "0")
    assert "in use" in daemon.refuses("node", "--host", node.host, "--port", node.port)


def test_ctrl_c_ends_a_node(tmp_path):
    with Node(tmp_path / "log") as node:
        node.process.send_signal(signal.SIGINT)
        assert node.process.wait(60) == -signal.SIGINT


def test_addresses_are_read_as_they_are_typed():
    assert parse_nodes((" Pi2.LAN", "tcp://10.0.0.3:7/")) == [("pi2.lan", 50052), ("10.0.0.3", 7)]


@pytest.mark.parametrize("nodes", ["pi:0", "pi:70000", "::1", "pi..lan", "pi,PI:50052", "pi/x"])
def test_bad_addresses_are_refused(cluster, nodes):
    response = cluster[0].admin.patch("/models/alone", json={"settings": {"nodes": nodes}})
    assert error_of(response, 400)["param"] == "nodes"


@pytest.mark.parametrize(
    ("shares", "lent", "among", "here"),
    [((), 20, (1, 1), 1 / 3), ((0, 3, 1), 30, (3, 1), 0), ((8, 1, 1), 6, (1, 1), 0.8)],
)
def test_layers_are_shared_out_with_this_machine_first(shares, lent, among, here):
    options, share = spread(Loading(nodes=("a", "b"), tensor_split=shares), 29)
    assert (options.gpu_layers, options.tensor_split, share) == (lent, among, pytest.approx(here))


@pytest.mark.parametrize("shares", [(1, 1), (1, 0, 0)])
def test_shares_have_to_match_the_nodes(shares):
    with pytest.raises(InvalidRequestError, match="3 shares"):
        spread(Loading(nodes=("a", "b"), tensor_split=shares), 29)
