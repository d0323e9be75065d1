"""`status`, `doctor`, the history and /metrics, from real processes on a made-up board."""

import json
import os
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import boards
from tests.support.boards import DEBUGFS, RK3588, write_tree
from tests.support.daemon import ROCKLING, Daemon, error_of, eventually
from tests.support.npu import Board
from tests.support.parrot import TOOL_TEMPLATE

# Root, whom file modes do not bind, gives that privilege up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
FEW_FILES = ["prlimit", "--nofile=1024"]


@pytest.fixture(scope="module")
def served(tmp_path_factory, endless_file):
    folder = tmp_path_factory.mktemp("board") / "Ada Lovelace"
    with Daemon(folder, ROCKLING_SYSROOT=write_tree(folder / "root", RK3588)) as daemon:
        daemon.root = folder / "root"
        daemon.add("diary-helper", endless_file, context=100_000)
        yield daemon


@pytest.fixture
def absent(tmp_path):
    """The command line on a board where no daemon runs."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{deaf.getsockname()[1]}"
        yield Daemon(tmp_path, ROCKLING_URL=url, ROCKLING_SYSROOT=tmp_path / "root")


def doctor(daemon, *arguments):
    process = daemon.spawn("doctor", "--json", *arguments)
    output, errors = process.communicate()
    assert not errors
    document = json.loads(output)
    findings = {finding["check"]: finding for finding in document["findings"]}
    assert process.returncode == any(f["level"] == "failure" for f in findings.values())
    return findings, document


def scrape(daemon):
    page = daemon.http.get("/metrics").raise_for_status().text
    return {
        (sample.name.removeprefix("rockling_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }


def test_the_command_and_the_route_give_the_same_status(served):
    printed, answered = json.loads(served.run("status", "--json")), served.get("/status")
    assert printed.keys() == answered.keys()
    for status in (printed, answered):
        assert status["board"]["soc"] == "rk3588"
        assert (status["npu"]["driver"], status["npu"]["load"]) == ("0.9.8", [0, 45, 100])
        assert status["memory"] == {"total": 8_192_000_000, "available": 6_144_000_000}
        assert status["temperatures"]["soc-thermal"] == 41.6
    lines = {" ".join(line.split()) for line in served.run("status").splitlines()}
    assert {"NPU load 0% 45% 100%", "CPU load unknown", "Heat npu 47.6 °C"} <= lines


def test_the_history_fills_by_itself(served):
    for span in ("", "?span=Day"):
        assert eventually(lambda s=span: served.get(f"/history{s}"))[0]["temperature"] == 47.6
    assert "hour or day" in error_of(served.admin.get("/history?span=week"), 400)["message"]


def test_metrics_count_what_the_replies_reported(served):
    before, model = scrape(served), "diary-helper"
    usages = [served.complete(model, "Once upon a time " * 20).json()["usage"] for _ in range(2)]
    for name in ("nobody", "nothing"):
        error_of(served.complete(name), 404)
    with served.endless(model) as stream:
        next(stream)
        assert served.get("/status")["requests"] == {"running": 1, "waiting": 0}
        during = scrape(served)
    grown = {key: value - before.get(key, 0) for key, value in during.items()}
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert grown["cached_tokens_total", model] == cached > 0
    for kind in ("prompt_tokens", "completion_tokens"):
        assert grown[f"{kind}_total", model] == sum(usage[kind] for usage in usages)
    assert grown["requests_total", model, "ok"] == grown["first_token_seconds_count", model] == 2
    assert grown["requests_total", "", "model_not_found"] == 2
    assert during["requests_running",] == 1 and during["model_memory_bytes", model] > 0
    eventually(lambda: ("requests_total", model, "request_cancelled") in scrape(served))


def test_an_unknown_reading_has_no_sample(served):
    assert scrape(served)["npu_load_ratio", "1"] == 0.45
    write_tree(served.root, {f"{DEBUGFS}/load": None})
    samples = scrape(served)
    write_tree(served.root, {f"{DEBUGFS}/load": RK3588[f"{DEBUGFS}/load"]})
    assert samples["temperature_celsius", "soc-thermal"] == 41.6
    assert not [key for key in samples if key[0] in ("npu_load_ratio", "fan_rpm")]


def test_doctor_reports_what_the_daemon_sees(served, tmp_path):
    elsewhere = Daemon(served.home.parent, ROCKLING_SYSROOT=write_tree(tmp_path, boards.PC))
    findings, _ = doctor(elsewhere)
    assert findings.pop("daemon")["level"] == "ok"
    assert list(findings) == [finding["check"] for finding in served.get("/doctor")]
    assert "rockling engine install rkllm" in findings["npu_runtime"]["remedy"]


def test_a_pc_without_a_daemon_is_no_failure(absent, tmp_path):
    write_tree(tmp_path / "root", boards.PC)
    printed = absent.run("doctor")
    assert "no Rockchip NPU" in printed and "`rockling serve`" in printed
    assert not absent.home.exists()


def test_doctor_finds_what_a_plain_user_lacks(absent, tmp_path):
    root = write_tree(tmp_path / "root", RK3588)
    (root / "dev/dri/renderD129").chmod(0o060)
    (root / "sys/class/devfreq/dmc/governor").chmod(0o444)
    (root / f"{DEBUGFS}/load").chmod(0)
    (tmp_path / "page.so").write_text("<html>")
    absent.command = [*UNPRIVILEGED, *FEW_FILES, *ROCKLING]
    absent.environment["ROCKLING_RKLLM_LIB"] = str(tmp_path / "page.so")
    findings, _ = doctor(absent)
    for check, level, remedy in [
        ("npu_access", "failure", "render,video"),
        ("npu_runtime", "failure", "not a shared library"),
        ("npu_load", "warning", "BindReadOnlyPaths"),
        ("clocks", "warning", "/sys/class/devfreq/dmc/governor"),
        ("descriptors", "warning", "LimitNOFILE=102400"),
    ]:
        assert findings[check]["level"] == level and remedy in findings[check]["remedy"]


def test_the_report_tries_the_model_and_names_nothing_private(served):
    findings, report = doctor(served, "--report", "Diary-Helper")
    steps = [findings[step] for step in ("load", "generation", "abort", "cache")]
    assert [step["level"] for step in steps] == ["ok"] * 4, steps
    assert report["measurements"]["cached_tokens"] > 256
    assert report["model"]["engine"] == "llamacpp"
    assert report["status"]["requests"]["running"] == 1
    assert served.get("/requests") == []
    printed = served.run("doctor", "--report", "default")
    assert "Orange Pi 5" in printed and "came from the cache" in printed
    for private in ("diary", "Lovelace", "127.0.0.1", served.token):
        assert private not in printed + json.dumps(report)


def test_the_report_on_a_model_that_cannot_run_gives_the_cause(served, tiny_file):
    served.add("secret-plans", tiny_file)
    served.configure(memory_limit_mb=1)
    findings, report = doctor(served, "--report", "secret-plans")
    served.configure(memory_limit_mb=0)
    assert findings["load"]["level"] == "failure" and "MODEL needs" in findings["load"]["message"]
    assert "generation" not in findings and "secret" not in json.dumps(report)
    assert "nobody" in served.refuses("doctor", "--report", "nobody")


@pytest.mark.parametrize(
    ("version", "tokenizer", "compared", "cache"),
    [("1.3.0", True, True, "came from the cache"), ("1.2.3", False, False, "counted no prompt")],
)
def test_the_report_on_the_npu_claims_only_what_it_saw(
    tmp_path, version, tokenizer, compared, cache
):
    board = Board(tmp_path, version)
    write_tree(tmp_path / "root", RK3588)
    with board:
        board.add_npu("m", tokenizer=tokenizer, context=16384)  # Its reply has to outlast a look.
        findings, report = doctor(board, "--report", "m")
    assert version in findings["npu_runtime"]["message"]
    assert findings["generation"]["level"] == findings["abort"]["level"] == "ok"
    assert ("not compared" not in findings["abort"]["message"]) == compared
    assert cache in findings["cache"]["message"]
    assert ("prompt_tokens_per_second" in report["measurements"]) == tokenizer
    assert report["status"]["clocks"]["memory"]["governor"] == "performance"


@pytest.fixture(scope="module")
def npu(tmp_path_factory):
    with Board(tmp_path_factory.mktemp("unknowns"), "1.3.1") as board:
        yield board


@pytest.mark.parametrize(
    ("name", "habits", "troubles", "thinking"),
    [
        ("sound", {"thinks": 1}, {}, "thought to the end"),
        ("amnesic", {"reuse": 0, "thinks": 2}, {"reuse": "warning"}, "answered once asked"),
        (
            "fileless",
            {"saves": 0, "thinks": 3},
            {"cache": "warning", "interruption": "warning", "thinking": "failure"},
            "unanswered",
        ),
    ],
)
def test_the_report_settles_what_is_not_known_of_a_runtime(npu, name, habits, troubles, thinking):
    npu.add_npu(name, habits=habits, template=TOOL_TEMPLATE)
    findings, report = doctor(npu, "--report", name)
    steps = ("reuse", "cache", "interruption", "long_prompt", "thinking")
    assert {it: findings[it]["level"] for it in steps} == dict.fromkeys(steps, "ok") | troubles
    assert thinking in findings["thinking"]["message"]
    assert 1900 < report["measurements"]["long_prompt_tokens"] < 2100
