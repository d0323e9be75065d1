"""Real workers that are cancelled, killed, frozen and shut down."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import Daemon, error_of, eventually
from tests.support.uploads import head, send


@pytest.fixture
def served(daemon, endless_file):
    daemon.add("m", endless_file, context=200_000, parallel=1, threads=1)
    return daemon


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_hanging_up_frees_the_only_seat_and_keeps_the_prompt(served):
    with served.endless("m", "x" * 300) as stream:
        next(stream)
    assert (
        served.complete("m", "x" * 300).json()["usage"]["prompt_tokens_details"]["cached_tokens"]
        == 299
    )
    assert "outcome=request_cancelled" in served.log


def test_hanging_up_on_a_plain_request_frees_it_too(served):
    body = {"model": "m", "prompt": "a", "max_tokens": 10**6, "ignore_eos": True}
    content = json.dumps(body).encode()
    with send(served, head(len(content), "/v1/completions") + content):
        eventually(lambda: [it["state"] for it in served.get("/requests")] == ["writing"])
    assert served.text("m")
    assert served.get("/requests") == []


def test_the_owner_stops_a_request_by_its_id(served):
    with served.endless("m") as stream:
        request_id = next(stream)["id"]
        assert [request["state"] for request in served.get("/requests")] == ["writing"]
        assert served.admin.delete(f"/requests/{request_id}").status_code == 204
        assert list(stream)[-1]["error"]["code"] == "request_cancelled"
    error_of(served.admin.delete(f"/requests/{request_id}"), 404)
    assert served.text("m")


def test_a_dead_worker_ends_its_streams_and_the_next_request_works(served):
    expected = served.text("m")
    for number in (signal.SIGKILL, signal.SIGSEGV) * 2:
        with served.endless("m") as writing, served.endless("m") as waiting:
            next(writing)
            served.worker("m").send_signal(number)
            assert [list(s)[-1]["error"]["code"] for s in (writing, waiting)] == ["worker_died"] * 2
        assert served.text("m") == expected


def test_an_illegal_instruction_is_blamed_on_the_build(served):
    with served.endless("m") as stream:
        next(stream)
        served.worker("m").send_signal(signal.SIGILL)
        message = list(stream)[-1]["error"]["message"]
    assert "Illegal instruction" in message
    assert "`make setup`" in message
    assert "`context`" not in message


def test_a_request_that_reaches_a_dying_worker_gets_a_new_one(served):
    expected = served.text("m")
    worker = served.worker("m")
    worker.suspend()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(served.text, "m")
        eventually(lambda: served.get("/requests"))
        worker.kill()
        assert answer.result() == expected


def test_a_frozen_worker_is_replaced(served):
    with served.endless("m") as stream:
        next(stream)
        served.worker("m").suspend()
        served.configure(stall_seconds=1)
        assert "was silent" in list(stream)[-1]["error"]["message"]
    served.configure(stall_seconds=None)
    assert served.text("m")


def test_a_full_queue_says_when_to_come_back(served):
    served.configure(max_waiting=1)
    with served.endless("m"), served.endless("m"):
        response = served.complete("m")
        assert error_of(response, 429)["type"] == "rate_limit_error"
        assert int(response.headers["retry-after"]) > 0
        assert served.http.get("/v1/models").is_success


def test_shutdown_ends_streams_with_an_error_and_leaves_no_process(served):
    served.configure(stop_seconds=1)
    with served.endless("m") as stream:
        next(stream)
        worker = served.worker("m")
        served.process.terminate()
        assert "shutting down" in list(stream)[-1]["error"]["message"]
    assert served.process.wait() == 0
    assert gone(worker)
    assert not (served.home / "rockling.db-wal").exists()


def test_even_a_stuck_worker_dies_with_the_daemon(served):
    served.text("m")
    worker = served.worker("m")
    worker.suspend()
    served.kill()
    eventually(lambda: gone(worker))


def test_the_daemon_never_loads_numpy_or_a_native_runtime(served):
    served.openai.chat.completions.create(
        model="m", messages=[{"role": "user", "content": "Hi"}], max_tokens=1
    )
    mapped = Path(f"/proc/{served.process.pid}/maps").read_text()
    assert "numpy" not in mapped and "libllama" not in mapped
    assert "libllama" in Path(f"/proc/{served.worker('m').pid}/maps").read_text()


def test_a_plain_chat_loads_nothing_for_images_grammars_or_networks(served):
    served.openai.chat.completions.create(
        model="m", messages=[{"role": "user", "content": "Hi"}], max_tokens=1
    )
    mapped = Path(f"/proc/{served.worker('m').pid}/maps").read_text()
    assert not [name for name in ("/PIL/", "/llguidance/", "/_ssl.") if name in mapped]


@pytest.mark.parametrize("owners", [None, "glibc.malloc.hugetlb=0"])
def test_a_worker_asks_for_huge_pages_unless_the_owner_tunes_glibc(tmp_path, tiny_file, owners):
    with Daemon(tmp_path, **({"GLIBC_TUNABLES": owners} if owners else {})) as daemon:
        daemon.text(daemon.add("m", tiny_file))
        assert daemon.worker("m").environ()["GLIBC_TUNABLES"] == (
            owners or "glibc.malloc.hugetlb=1"
        )


def test_a_worker_keeps_to_the_big_cores(tmp_path, tiny_file):
    cpus = sorted(os.sched_getaffinity(0))
    for cpu in cpus:
        folder = tmp_path / f"root/sys/devices/system/cpu/cpu{cpu}"
        folder.mkdir(parents=True)
        (folder / "cpu_capacity").write_text("1024" if cpu == cpus[-1] else "414")
    with Daemon(tmp_path, ROCKLING_SYSROOT=tmp_path / "root") as daemon:
        daemon.text(daemon.add("m", tiny_file))
        assert daemon.worker("m").cpu_affinity() == cpus[-1:]


def test_a_second_daemon_on_one_home_is_refused(daemon):
    assert f"already running for {daemon.home}, at {daemon.url}" in daemon.refuses(
        "serve", "--port", "0"
    )
    assert daemon.run("list", "--json").strip() == "[]"


def test_a_taken_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is already in use" in Daemon(tmp_path).refuses(
            "serve", "--port", port
        )


def test_a_client_that_stops_reading_does_not_hold_the_model(served):
    with served.endless("m", logprobs=20):
        served.configure(stall_seconds=2)
        eventually(lambda: not served.get("/requests"), 300)


def test_a_request_whose_model_is_removed_while_it_waits_is_told_so(served):
    with ThreadPoolExecutor() as pool:
        with served.endless("m"):
            served.set("m", context=100_000)
            answer = pool.submit(served.complete, "m")
            eventually(lambda: len(served.get("/requests")) == 2)
            served.run("rm", "m")
        assert error_of(answer.result(), 404)["code"] == "model_not_found"
