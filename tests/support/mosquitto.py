"""A real MQTT broker on loopback, from conda-forge. It wants a password, and forgets all else."""

import socket
import subprocess
from urllib.parse import quote

from bench.servers.base import free_port
from scripts.llama_cpp_build import CACHE
from tests.support.daemon import eventually

USER, PASSWORD = "house", "hush@/#:word"

_PREFIX = CACHE / "apps" / "mosquitto"
_PROGRAM = _PREFIX / "sbin" / "mosquitto"


class Mosquitto:
    def __init__(self, folder):
        if not _PROGRAM.exists():
            create = ["micromamba", "create", "--yes", "-p", _PREFIX, "-c", "conda-forge"]
            subprocess.run([*create, "mosquitto"], check=True)
        self.port = free_port()
        self.url = f"mqtt://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"
        self._settings, passwords = folder / "mosquitto.conf", folder / "passwords"
        subprocess.run(
            [_PREFIX / "bin/mosquitto_passwd", "-bc", passwords, USER, PASSWORD], check=True
        )
        # Started by root, it would otherwise become a user who cannot read the folder.
        lines = [f"listener {self.port} 127.0.0.1", f"password_file {passwords}", "user root"]
        self._settings.write_text("\n".join([*lines, ""]))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._process = subprocess.Popen([_PROGRAM, "-c", self._settings])
        eventually(self._listens)
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
