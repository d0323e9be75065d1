"""A real `rockling node`."""

import re
import subprocess

from tests.support.daemon import ROCKLING, eventually


class Node:
    def __init__(self, log, host="127.0.0.1"):
        self._log, self.host, self.port = log, host, 0
        log.touch()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    def start(self):
        starts = self.log.count("is listening")
        with self._log.open("a") as log:
            command = [*ROCKLING, "node", "--host", self.host, "--port", str(self.port)]
            self.process = subprocess.Popen(command, stderr=log)
        eventually(lambda: self.log.count("is listening") > starts or self.process.poll())
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"listening at [\d.]+:(\d+)", self.log)[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
