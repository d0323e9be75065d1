"""Machines in network namespaces, whose cables can be pulled: no reset, only silence."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from tests.support import hub
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.networks import Network
from tests.support.nodes import Node

pytestmark = pytest.mark.nodes

PROMPTS = ["The capital of France is", "def fibonacci(n):", "Three rules for baking bread:"]
NEAR_TIE = 0.1
# The product promises 10 s and a little; the rest is for a loaded machine.
BOUND_SECONDS = 45


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, checkpoint = tmp_path_factory.mktemp("lab"), hub.checkpoint(hub.SMOLLM)
    home, networks, nodes = Network(), [Network(), Network()], []
    with ExitStack() as stack:
        for number, network in enumerate(networks, 1):
            address = home.wire(network, number)
            with network.entered():
                nodes.append(stack.enter_context(Node(folder / f"{number}.log", address)))
        stack.enter_context(home.entered())
        daemon = stack.enter_context(Daemon(folder))
        daemon.run("import", checkpoint, "--name", "alone", "--quant", "f16")
        copy = {"source": "alone", "destination": "spread"}
        daemon.admin.post(f"{daemon.url}/api/copy", json=copy).raise_for_status()
        daemon.set("alone", context=2048)
        daemon.set("spread", context=2048, nodes=[node.address for node in nodes])
        yield SimpleNamespace(daemon=daemon, nodes=nodes, networks=networks)


def greedy(daemon, model, prompt):
    answer = daemon.complete(model, prompt, max_tokens=24, logprobs=2).raise_for_status().json()
    return answer["choices"][0]["logprobs"]


def memory_of(node):
    return psutil.Process(node.process.pid).memory_info().rss


@pytest.mark.parametrize("prompt", PROMPTS)
def test_two_nodes_write_the_greedy_text_of_one_machine(lab, prompt):
    alone, spread = (greedy(lab.daemon, model, prompt) for model in ("alone", "spread"))
    for own, other, scores in zip(
        alone["tokens"], spread["tokens"], alone["top_logprobs"], strict=False
    ):
        if own != other:
            assert scores[own] - scores[other] < NEAR_TIE
            break
    else:
        assert alone["tokens"] == spread["tokens"] != []


def test_a_node_that_is_cut_off_gives_a_clear_error_and_serves_again(lab):
    daemon, node, network = lab.daemon, lab.nodes[1], lab.networks[1]
    expected, lent = daemon.text("spread", PROMPTS[0]), memory_of(node)
    with daemon.endless("spread") as stream:
        next(stream)
        network.ip("link set eth0 down")
        cut = time.monotonic()
        *_, last = stream
    assert time.monotonic() - cut < BOUND_SECONDS
    assert f"The node {node.address} has been silent" in last["error"]["message"]
    assert f"{node.address} does not answer" in error_of(daemon.complete("spread"), 503)["message"]
    # It lets go of its third of the weights, though it never heard the worker leave.
    eventually(lambda: memory_of(node) < lent - 50e6)

    network.ip("link set eth0 up")
    eventually(lambda: daemon.listed()["spread"]["state"] == "ready")
    assert daemon.text("spread", PROMPTS[0]) == expected


def test_a_node_serves_one_model_at_a_time_and_says_so(lab):
    daemon = lab.daemon
    daemon.text("spread")
    daemon.set("alone", nodes=lab.nodes[0].address)
    assert "is taken" in error_of(daemon.complete("alone"), 503)["message"]
    daemon.admin.delete("/loaded/spread")
    assert daemon.text("alone")
