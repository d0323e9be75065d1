"""The processors that a package is built for, and where it puts its Python."""

import platform
from dataclasses import dataclass
from pathlib import Path

from appliance import __version__

CHECKOUT = Path(__file__).parents[2]
PYTHON = "3.12"
PREFIX = "usr/lib/rockling"
# Ubuntu 22.04's, the oldest that the package serves.
GLIBC = (2, 35)


@dataclass(frozen=True)
class Target:
    name: str
    machine: str
    conda_platform: str
    # ggml's builds of its CPU code. It loads the best one that the processor can run.
    cpu_variants: tuple[str, ...]

    @property
    def crossed(self) -> bool:
        return self.machine != platform.machine()

    @property
    def package(self) -> Path:
        return CHECKOUT / "dist" / f"rockling_{__version__}_{self.name}.deb"

    def tool(self, name: str) -> str:
        """Debian installs the native tools under these names too."""
        return f"{self.machine}-linux-gnu-{name}"


# The second Arm variant has the dot-product and fp16 instructions of the RK3588.
ARM64 = Target("arm64", "aarch64", "linux-aarch64", ("armv8.0_1", "armv8.2_2"))
AMD64 = Target("amd64", "x86_64", "linux-64", ("x64", "haswell"))


def named(name: str = "") -> Target:
    """By Debian's name or the kernel's. No name means this machine."""
    name = name.strip().lower() or platform.machine()
    for target in (ARM64, AMD64):
        if name in (target.name, target.machine):
            return target
    raise SystemExit(f"Rockling has no package for {name}. Choose ARCH=arm64 or ARCH=amd64.")
