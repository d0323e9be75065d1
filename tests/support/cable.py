"""The network between a browser and a daemon, as a relay on loopback that a test can cut."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Cable:
    def __init__(self, daemon):
        self._daemon = ("127.0.0.1", urlsplit(daemon.url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self._is_cut = False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._ends)
        for end in (self._listener, *self._ends):
            end.close()

    @contextmanager
    def cut(self):
        self._is_cut = True
        _hang_up(*self._ends)
        try:
            yield
        finally:
            self._is_cut = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(self._daemon)
                self._ends += [near, far]
                if self._is_cut:
                    _hang_up(near, far)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_carry, args=ends, daemon=True).start()


def _carry(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(source, sink)


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
