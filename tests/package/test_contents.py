"""What the packages hold. `make test-package` looks at this machine's, `test-arm64` at arm64's."""

import subprocess

import pytest

from scripts.deb import elf
from scripts.deb.target import CHECKOUT, GLIBC
from tests.support.packages import built, unpacked

# What packaging/control depends on provides these.
FROM_THE_SYSTEM = {
    *("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
    *("ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"),
    *("libgcc_s.so.1", "libgomp.so.1", "libstdc++.so.6"),
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("", id="native", marks=pytest.mark.package),
        pytest.param("arm64", marks=pytest.mark.arm64),
    ],
)
def package(request):
    return built(request.param)


@pytest.fixture(scope="module")
def tree(package, tmp_path_factory):
    return unpacked(package, tmp_path_factory.mktemp("tree"))


def test_it_is_at_most_100_mb(package):
    assert package.stat().st_size <= 100e6


def test_it_needs_only_the_libraries_that_it_declares(tree):
    binaries = [path for path in tree.rglob("*.so*") if path.read_bytes().startswith(b"\x7fELF")]
    assert elf.needed(binaries) - {path.name for path in binaries} <= FROM_THE_SYSTEM
    assert elf.newest_glibc(binaries) <= GLIBC, "build it on Debian 12 or Ubuntu 22.04"


def test_it_has_the_licences_and_the_manual(tree):
    docs = tree / "usr/share/doc/rockling"
    for name in ("python", "openssl", "llama.cpp", "llama_cpp_python", "numpy", "zeroconf"):
        assert f"\n  {name} " in (docs / "copyright").read_text()
        assert (docs / "licences" / f"{name}.txt").stat().st_size > 500
    page = subprocess.check_output(["man", tree / "usr/share/man/man1/rockling.1.gz"], text=True)
    assert "rockling engine install" in page and "--quant" in page


def test_it_does_not_name_the_folder_that_it_was_put_together_in(tree):
    search = ["grep", "--recursive", "--files-with-matches", "-F", f"{CHECKOUT}/dist", tree]
    assert not subprocess.run(search, capture_output=True, text=True).stdout


@pytest.mark.timeout(3600)
def test_lintian_finds_no_error(package):
    result = subprocess.run(["lintian", "--allow-root", package], capture_output=True, text=True)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
