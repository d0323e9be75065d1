"""The packages that `make deb` has left in dist/."""

import subprocess

from scripts.deb.target import named


def built(architecture=""):
    package = named(architecture).package
    assert package.exists(), f"run `make deb ARCH={architecture}` first"
    return package


def unpacked(package, folder):
    subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    return folder


def altered(package, copy, **fields):
    """A copy with other control fields. Only that part is packed anew, which takes no time."""
    folder = copy.with_suffix("")
    subprocess.run(["dpkg-deb", "--control", package, folder], check=True)
    lines = (folder / "control").read_text().splitlines()
    kept = [line for line in lines if line.partition(":")[0] not in fields]
    changed = [f"{name}: {value}" for name, value in fields.items()]
    (folder / "control").write_text("\n".join([*kept, *changed, ""]))
    control = copy.with_name("control.tar.xz")
    subprocess.run(["tar", "--xz", "-cf", control, "-C", folder, "."], check=True)
    copy.write_bytes(package.read_bytes())
    subprocess.run(["ar", "r", copy, control], check=True)
    return copy
