import functools
import hashlib
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from appliance.core.errors import RocklingError
from appliance.engines.rkllm import install as installer
from appliance.engines.rkllm import runtimes
from appliance.models.runtime_installer import RuntimeInstaller
from tests.support.npu import stand_in

DEPOT = RuntimeInstaller(print)


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """A loopback server stands in for Rockchip's, and an empty home for the owner's."""
    site = tmp_path / "site"
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)

    def publish(release, library):
        (site / release.address).parent.mkdir(parents=True)
        (site / release.address).write_bytes(library.read_bytes())

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(installer, "ORIGIN", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ROCKLING_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("ROCKLING_SYSROOT", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("ROCKLING_RKLLM_LIB", raising=False)
        yield publish
        server.shutdown()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("rknn", [None, "2.5.0"])
def test_checked_downloads_stand_side_by_side(publish, monkeypatch, rknn):
    blob = subprocess.check_output(["git", "hash-object", stand_in("1.2.1")], text=True).strip()
    for version, digest in (
        ("1.3.1", {"sha256": sha256(stand_in("1.3.1"))}),
        ("1.2.1", {"git_blob": blob}),
    ):
        monkeypatch.setitem(installer.RKLLM, version, installer.RKLLM[version]._replace(**digest))
        publish(installer.RKLLM[version], stand_in(version))
    release = installer.RKNN[rknn or "2.3.2"]._replace(sha256=sha256(stand_in("rknn")))
    monkeypatch.setitem(installer.RKNN, rknn or "2.3.2", release)
    publish(release, stand_in("rknn"))

    installer.install_rkllm(None, None, DEPOT)
    installer.install_rkllm("1.2.1", None, DEPOT)
    installer.install_rknn(rknn, None, DEPOT)
    assert runtimes.names() == ["rkllm 1.3.1", "rkllm 1.2.1", "rknn"]
    assert [runtimes.choose(held).version for held in ("auto", "1.2.1")] == ["1.3.1", "1.2.1"]


@pytest.mark.parametrize("version", runtimes.VERSIONS)
def test_a_download_with_another_digest_leaves_nothing(publish, tmp_path, version):
    publish(installer.RKLLM[version], stand_in(version))
    with pytest.raises(RocklingError, match="does not match the recorded digest"):
        installer.install_rkllm(version, None, DEPOT)
    assert not list((tmp_path / "home/runtimes").iterdir())


@pytest.mark.parametrize(
    ("version", "copy", "message"),
    [
        ("1.3.0", None, "--from FILE"),
        ("1.1.4", None, "cannot use RKLLM 1.1.4"),
        (None, "1.2.1b1", "is RKLLM 1.2.1b1, not one of"),
        ("1.2.3", "1.3.0", "is RKLLM 1.3.0, not 1.2.3"),
        (None, "rknn", "no RKLLM version"),
    ],
)
def test_what_cannot_be_installed_is_refused_by_name(version, copy, message):
    with pytest.raises(RocklingError, match=message):
        installer.install_rkllm(version, copy and stand_in(copy), DEPOT)
    assert not runtimes.installed()


def test_a_copy_is_checked_as_far_as_it_can_be(tmp_path):
    said = []
    installer.install_rkllm(None, stand_in("1.3.0"), RuntimeInstaller(said.append))
    assert "differs from Rockchip's release" in said[0] and runtimes.unavailable_reason() is None
    with pytest.raises(RocklingError, match="not the RKNN runtime"):
        installer.install_rknn(None, stand_in("1.3.0"), DEPOT)
    for content, message in ((b"", "not a shared library"), (b"\x7fELF" * 9, "not built for")):
        (tmp_path / "copy.so").write_bytes(content)
        with pytest.raises(RocklingError, match=message):
            installer.install_rkllm(None, tmp_path / "copy.so", DEPOT)


def test_the_obstacle_names_what_is_missing(tmp_path, monkeypatch):
    assert "no Rockchip NPU" in runtimes.unavailable_reason()
    compatible = tmp_path / "proc/device-tree/compatible"
    compatible.parent.mkdir(parents=True)
    for soc, obstacle in (("rk3566", "does not support"), ("rk3588s", "engine install rkllm")):
        compatible.write_text(f"rockchip,{soc}\0")
        assert obstacle in runtimes.unavailable_reason()
    monkeypatch.setenv("ROCKLING_RKLLM_LIB", str(stand_in("1.2.1b1")))
    assert "is RKLLM 1.2.1b1" in runtimes.unavailable_reason()
