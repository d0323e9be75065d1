"""The process behind `rockling node`."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from appliance.core.errors import InvalidRequestError, RocklingError, UnavailableError
from appliance.engines.llamacpp import backends, native
from appliance.engines.llamacpp.rpc.connections import connections

_CPU = 0


def _free_address(host: str, port: int) -> tuple[str, int]:
    """The library takes only numbers, and does not say why it cannot listen."""
    try:
        if (address := socket.gethostbyname(host)) == "0.0.0.0":
            raise InvalidRequestError(
                "A node has no authentication, so it does not listen on all addresses. Give "
                "--host this board's address on a network that you trust."
            )
        with socket.create_server((address, port)) as trial:
            return address, trial.getsockname()[1]
    except (OSError, UnicodeError) as error:
        raise UnavailableError(
            f"Cannot listen on {host[:80]!r} port {port}: {error}. --host takes one of this "
            "board's IPv4 addresses, and --port a free port."
        ) from None


def _lend_cpu(endpoint: str, threads: int) -> None:
    """Lend this machine's CPU to one client after another. Returns only if that fails."""
    arguments = c_char_p, c_char_p, c_size_t, c_size_t, c_void_p
    start = backends.function("RPC", "ggml_backend_rpc_start_server", None, *arguments)
    cpu = backends.bind("ggml_backend_dev_by_type", c_void_p, c_int)(_CPU)
    start(endpoint.encode(), None, threads, 1, (c_void_p * 1)(cpu))


def _serve(host: str, port: int) -> None:
    endpoint = "{}:{}".format(*_free_address(host, port))
    server = ThreadPoolExecutor(1).submit(_lend_cpu, endpoint, native.start(0, "off"))
    announced = False
    while not wait([server], timeout=1 if announced else 0.05).done:
        for connection in connections():
            with connection.socket, suppress(OSError):
                if connection.listens and not announced:
                    announced = True
                    _say(f"This node is listening at {endpoint}, with no authentication")
                elif connection.silent:
                    # It would keep its memory, and the next client out, for ever.
                    peer = connection.socket.getpeername()[0]
                    _say(f"{peer} fell silent, so its model is dropped")
                    connection.socket.shutdown(socket.SHUT_RDWR)
    server.result()
    raise UnavailableError(f"The node has stopped: {native.take_error()}. Start it again.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # It holds nothing that is worth saving.
    try:
        _serve(sys.argv[1], int(sys.argv[2]))
    except RocklingError as error:
        _say(f"Error: {error.message}")
        sys.exit(2 if isinstance(error, InvalidRequestError) else 1)  # systemd tries again after 1.


if __name__ == "__main__":
    main()
