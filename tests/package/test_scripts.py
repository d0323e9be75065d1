import os
import shutil
import subprocess

import pytest

from scripts.deb.target import CHECKOUT


@pytest.mark.skipif(not (shutil.which("shellcheck") or "CI" in os.environ), reason="no shellcheck")
def test_shell_scripts_are_clean():
    files = [CHECKOUT / "install.sh", *CHECKOUT.glob("packaging/*"), *CHECKOUT.glob("systemd/*")]
    scripts = [file for file in files if file.read_text().startswith("#!")]
    subprocess.run(["shellcheck", *scripts], check=True)
