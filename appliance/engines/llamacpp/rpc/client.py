"""A worker's nodes. The library has no timeouts and aborts on failure, so a thread stands guard."""

import ctypes
import functools
import queue
import socket
import sys
import threading
import time
from ctypes import c_char_p, c_size_t, c_void_p

from appliance.core.channel import give_up
from appliance.core.errors import RocklingError, UnavailableError, UnreachableError
from appliance.engines.llamacpp import backends
from appliance.engines.llamacpp.backends import bind
from appliance.engines.llamacpp.rpc.connections import (
    CONNECT_SECONDS,
    SILENT_SECONDS,
    Connection,
    connections,
)
from appliance.settings.nodes import Node, parse_nodes

# A node that was cut off needs `SILENT_SECONDS` to give up its last client.
_HANDSHAKE_SECONDS = SILENT_SECONDS + 5
_REMEDY = "Check that `rockling node` runs there, or change the model's `nodes`."

_connections: dict[Node, Connection] = {}


@functools.cache
def devices(addresses: tuple[str, ...]) -> "ctypes.Array[c_void_p]":
    """For `llama_model_params`. From now on, the loss of a node ends this process."""
    bind("ggml_set_abort_callback", c_void_p, c_void_p)(_on_abort)
    found = [_attach(node) for node in parse_nodes(addresses)]
    threading.Thread(target=_watch_connections, daemon=True).start()
    return (c_void_p * (len(found) + 1))(*found)


def _attach(node: Node) -> int:
    try:
        peer = socket.gethostbyname(node.host), node.port
        socket.create_connection(peer, CONNECT_SECONDS).close()
    except OSError as error:
        reason = error.strerror or error
        raise UnreachableError(f"The node {node} does not answer ({reason}). {_REMEDY}") from None
    device = _handshake(node, str(Node(*peer)))
    for connection in connections():
        if not connection.closed and connection.socket.getpeername() == peer:
            _connections[node] = connection
    return device


def _handshake(node: Node, endpoint: str) -> int:
    outcomes: queue.SimpleQueue[int | RocklingError | None] = queue.SimpleQueue()

    def attach() -> None:
        try:
            outcomes.put(_first_device(endpoint))
        except RocklingError as error:
            outcomes.put(error)

    threading.Thread(target=attach, daemon=True).start()
    try:
        outcome = outcomes.get(timeout=_HANDSHAKE_SECONDS)
    except queue.Empty:
        raise UnavailableError(
            f"The node {node} is taken. It serves one model at a time, so unload the other with "
            "`rockling stop`."
        ) from None
    if isinstance(outcome, int):
        return outcome
    raise outcome or UnavailableError(
        f"What answers at {node} is not a node of this version. Run the same Rockling on both."
    )


def _first_device(endpoint: str) -> int | None:
    """The first device of the server at `endpoint`, if one of this version answers there."""
    add = backends.function("RPC", "ggml_backend_rpc_add_server", c_void_p, c_char_p)
    if not (server := add(endpoint.encode())):
        return None
    device: int = bind("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)(server, 0)
    # Never freed, and so the library keeps one connection instead of making one for each question.
    backend = bind("ggml_backend_dev_init", c_void_p, c_void_p, c_char_p)(device, None)
    return device if backend else None


def _watch_connections() -> None:
    while True:
        time.sleep(1)
        _give_up_if_lost()


def _give_up_if_lost() -> None:
    for node, connection in _connections.items():
        if connection.silent:
            give_up(f"The node {node} has been silent for {SILENT_SECONDS} s. {_REMEDY}")
        if connection.closed:
            give_up(f"The node {node} has hung up; it may have run out of memory. {_REMEDY}")


def _explain_abort(message: bytes) -> None:
    _give_up_if_lost()
    print(message.decode(errors="replace"), file=sys.stderr, flush=True)


# ggml holds only its address.
_on_abort = ctypes.CFUNCTYPE(None, c_char_p)(_explain_abort)
