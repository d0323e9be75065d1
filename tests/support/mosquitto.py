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
_CERTIFY = (
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=broker "
    "-addext subjectAltName=IP:127.0.0.1"
)
# Started by root, it would otherwise become a user who cannot read its folder.
_SETTINGS = """\
user root
password_file passwords
listener {port} 127.0.0.1
listener {secure_port} 127.0.0.1
certfile certificate
keyfile key
"""


class Mosquitto:
    def __init__(self, folder):
        if not _PROGRAM.exists():
            create = ["micromamba", "create", "--yes", "-p", _PREFIX, "-c", "conda-forge"]
            subprocess.run([*create, "mosquitto"], check=True)
        self.port, secure_port = free_port(), free_port()
        place = f"{USER}:{quote(PASSWORD, safe='')}@127.0.0.1"
        self.url, self.secure_url = f"mqtt://{place}:{self.port}", f"mqtts://{place}:{secure_port}"
        self._folder, self.certificate = folder, folder / "certificate"
        for command in (
            [_PREFIX / "bin/mosquitto_passwd", "-c", "-b", "passwords", USER, PASSWORD],
            _CERTIFY.split(),
        ):
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (folder / "settings").write_text(_SETTINGS.format(port=self.port, secure_port=secure_port))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._process = subprocess.Popen([_PROGRAM, "-c", "settings"], cwd=self._folder)
        eventually(self._listens)
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
