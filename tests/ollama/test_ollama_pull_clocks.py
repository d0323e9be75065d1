"""Following a download is waiting, and no reason to run the board at full speed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.boards import RK3588, write_tree
from tests.support.daemon import Daemon, eventually
from tests.support.loopback_hub import Hold, LoopbackHub


@pytest.mark.parametrize("stream", [True, False])
def test_only_inference_raises_the_clocks(tmp_path, tiny_file, endless_file, stream):
    root = write_tree(tmp_path / "root", RK3588)
    governor = root / "sys/class/devfreq/dmc/governor"
    stock, written = governor.read_text().strip(), governor.stat().st_mtime_ns
    with (
        ThreadPoolExecutor() as threads,
        Daemon(tmp_path, ROCKLING_SYSROOT=root) as daemon,
        LoopbackHub() as hub,
    ):
        source = hub.add_ollama_model("library/herb:1b", model=tiny_file.read_bytes())
        hub.fail("/blobs/", hold := Hold(1000))
        body = {"model": source, "stream": stream}
        pull = threads.submit(daemon.admin.post, f"{daemon.url}/api/pull", json=body)
        eventually(hold.reached.is_set)
        daemon.add("m", endless_file, context=200_000)
        assert governor.stat().st_mtime_ns == written
        with daemon.endless("m"):
            eventually(lambda: governor.read_text().strip() == "performance")
        eventually(lambda: governor.read_text().strip() == stock)
        assert not pull.done()
        hold.release()
        assert "success" in pull.result().text
