"""Debian 12 under its own systemd, with no network but loopback. Needs root."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from scripts.llama_cpp_build import CACHE
from tests.support.daemon import eventually

# No Python and no compiler, which the package has to do without.
_PACKAGES = "systemd,systemd-sysv,dbus,udev,curl,ca-certificates,procps,tzdata,libgomp1,iproute2"
_CGROUPS = Path("/sys/fs/cgroup")
_ENVIRONMENT = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", "HOME=/root"]


def _debian():
    root = CACHE / "roots" / "bookworm"
    if not root.exists():
        draft = root.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        options = ["--variant=minbase", f"--include={_PACKAGES}"]
        subprocess.run(["debootstrap", *options, "bookworm", draft], check=True)
        draft.rename(root)
    return root


class Container:
    def __init__(self, folder):
        self.root = folder / "root"
        self._log = folder / "boot.log"
        # systemd keeps track of processes in these, where cgroup v1 has them apart.
        trackers = [path for name in ("systemd", "unified") if (path := _CGROUPS / name).is_dir()]
        self._cgroups = [path / f"rockling-test-{os.getpid()}" for path in trackers or [_CGROUPS]]

    def __enter__(self):
        assert os.geteuid() == 0, "booting a container needs root"
        subprocess.run(["cp", "--archive", _debian(), self.root], check=True)
        self.path("/etc/apt/sources.list").write_text("")
        self.path("/etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
        self._boot()
        return self

    def __exit__(self, *_):
        self._halt()
        shutil.rmtree(self.root)

    def reboot(self):
        self._halt()
        self._boot()

    def path(self, inside):
        return self.root / str(inside).lstrip("/")

    def attempt(self, script, user="root"):
        shell = ["runuser", "-u", user, "--", "bash", "-ec", script]
        command = ["nsenter", "--target", str(self._init), "--all", "env", "-i", *_ENVIRONMENT]
        return subprocess.run(
            [*command, *shell], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def run(self, script, user="root"):
        result = self.attempt(script, user)
        assert result.returncode == 0, result.stdout + result.stderr + self.journal()[-3000:]
        return result.stdout.strip()

    def refuses(self, script, user="root"):
        result = self.attempt(script, user)
        assert result.returncode and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result.stderr

    def json(self, script, user="root"):
        return json.loads(self.run(script, user))

    def journal(self):
        return self.attempt("journalctl --unit='rockling*' --output=cat").stdout

    def _boot(self):
        def join_cgroups():
            for cgroup in self._cgroups:
                cgroup.mkdir(exist_ok=True)
                (cgroup / "cgroup.procs").write_text("0")

        def init():
            assert self._nspawn.poll() is None, self._log.read_text()
            children = psutil.Process(self._nspawn.pid).children()
            return next((child.pid for child in children if child.name() == "systemd"), None)

        options = ["--private-network", "--register=no", "--keep-unit", "--console=pipe"]
        with self._log.open("a") as log:
            self._nspawn = subprocess.Popen(
                ["systemd-nspawn", "--boot", "--directory", self.root, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=join_cgroups,
            )
        self._init = eventually(init)
        state = "systemctl is-system-running --wait"
        eventually(lambda: self.attempt(state).stdout.strip() in ("running", "degraded"), 300)

    def _halt(self):
        self._nspawn.terminate()
        self._nspawn.wait(180)
        for cgroup in self._cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()
