"""One machine's life, from install.sh to a purge. Each test starts where the last one ended."""

import json
import platform
import re
import shlex
import shutil
import time
from pathlib import PurePath

import pytest

from appliance import __version__
from scripts.deb.target import CHECKOUT
from tests.support import boards, hub, speech
from tests.support.container import Container
from tests.support.daemon import eventually
from tests.support.npu import stand_in, write_rkllm, write_tokenizer
from tests.support.ollama_store import LIBRARY, store_model
from tests.support.packages import altered, built
from tests.support.tiny_models import write_gguf
from tests.support.tiny_vision import picture_part, write_vision_model

pytestmark = [pytest.mark.package, pytest.mark.timeout(1200)]

HOME = "/var/lib/rockling"
SETTINGS = "/etc/default/rockling"
INSTALL = "/srv/install.sh /srv/rockling.deb"
SSD_MODELS = "/ssd/rockling"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with Container(tmp_path_factory.mktemp("box")) as box:
        shutil.copy(built(), box.path("/srv/rockling.deb"))
        shutil.copy(CHECKOUT / "install.sh", box.path("/srv"))
        write_vision_model(box.path("/home/ada/eye"))
        box.run("useradd ada; useradd guest; chown -R ada /home/ada; chmod 700 /home/ada")
        yield box


def unit(box, name, of="rockling"):
    return box.run(f"systemctl show --value --property={name} {of}")


def chat(box, model="eye", content="Hello", key=""):
    messages = [{"role": "user", "content": content}]
    body = json.dumps({"model": model, "messages": messages, "max_tokens": 8, "temperature": 0})
    return box.json(
        f"curl -sS -H 'Authorization: Bearer {key}' -d {shlex.quote(body)} "
        "127.0.0.1:11434/v1/chat/completions"
    )


def answers(box, model="eye", content="Hello", key=""):
    reply = chat(box, model, content, key)
    assert reply.get("usage", {}).get("completion_tokens") == 8, reply


def admin(box, path):
    bearer = f'"Authorization: Bearer $(cat {HOME}/admin.token)"'
    return box.json(f"curl -fsS -H {bearer} 127.0.0.1:11434/admin/api{path}")


def restarted_after(box, signal):
    before = unit(box, "MainPID")
    box.run(f"kill -{signal} {before}")
    wait_until(lambda: unit(box, "MainPID") != before and unit(box, "ActiveState") == "active")


def wait_until(condition):
    eventually(lambda: condition() or time.sleep(2), 300)


def test_install_sh_refuses_what_it_cannot_install(box):
    altered(built(), box.path("/srv/foreign.deb"), Architecture="riscv64")
    assert "needs root" in box.refuses(INSTALL, "ada")
    for argument, reason in {
        "": "no clone",
        "--force": "Usage",
        "/srv/absent.deb": "There is no file",
        "/etc/passwd": "not a Rockling package",
        "/srv/foreign.deb": "another processor",
    }.items():
        assert reason in box.refuses(f"/srv/install.sh {argument}")
    assert "not installed" in box.run("/srv/install.sh --uninstall")


def test_a_taken_port_is_named_and_restarts_back_off(box):
    box.run("systemd-run --unit=squatter systemd-socket-activate --listen=11434 --accept cat")
    assert "Port 11434" in box.refuses(INSTALL)
    pause = "pgrep --full --exact 'sleep (2|4|8|16|30)'"
    eventually(lambda: box.attempt(f"sleep 0.5; {pause}").returncode == 0, 300)
    box.run("systemctl stop squatter")


def test_install_sh_run_again_ends_with_a_link(box):
    said = box.run(INSTALL)
    assert re.search(r"Address for apps: +http://\S+:11434\n", said), said
    assert "/admin/setup#" in said and "The daemon answers" in said
    assert "Fetching the speech libraries" in said  # Which fails, with no network.
    assert "speech libraries" not in box.run(f"{INSTALL} --no-speech")
    assert "0.0.0.0:11434" in box.run("ss --listening --tcp --numeric")
    assert box.run("curl -fsSL -o /dev/null -w %{content_type} 127.0.0.1:11434/admin").startswith(
        "text/html"
    )
    assert unit(box, "UnitFileState", "rockling-node") == "disabled"
    assert not box.run("dpkg --verify rockling")


def test_a_member_of_the_group_imports_a_model_that_answers(box):
    assert "group rockling" in box.refuses("rockling list", "guest")
    box.run("usermod -aG rockling ada")
    assert box.run(f"stat -c '%a %U %G' {HOME}/admin.token") == "640 rockling rockling"
    box.run("rockling import /home/ada/eye --name eye --quant q8_0", "ada")
    answers(box)
    answers(box, content=[picture_part()])
    assert "systemctl start" in box.refuses("rockling serve")
    completions = "COMP_WORDS='rockling doc' COMP_CWORD=1 _ROCKLING_COMPLETE=bash_complete rockling"
    assert box.run(completions) == "plain,doctor"


def test_it_speaks_and_hears_in_its_sandbox(box):
    speech.place_for_package(box.path(HOME), platform.machine())
    shutil.copytree(hub.checkpoint(speech.WHISPER), box.path("/srv/ear"))
    for suffix in ("", ".json"):
        shutil.copy(f"{speech.voice_file()}{suffix}", box.path(f"/srv/mouth.onnx{suffix}"))
    box.run("rockling import /srv/ear; rockling import /srv/mouth.onnx")
    routes, body = "127.0.0.1:11434/v1/audio", json.dumps({"input": "Please open the window."})
    box.run(f"curl -fsS -d '{body}' -o /srv/said.mp3 {routes}/speech")
    assert "window" in box.run(f"curl -fsS -F file=@/srv/said.mp3 {routes}/transcriptions")
    assert "0.0.0.0:10300" in box.run("ss --listening --tcp --numeric")
    box.run("rockling rm ear; rockling rm mouth")


def test_root_links_ollamas_models_out_of_a_home_that_the_daemon_cannot_see(box):
    weights = write_gguf(box.path("/srv/herb.gguf"))[0].read_bytes()
    store_model(box.path("/home/ada/.ollama/models"), f"{LIBRARY}/herb/1b", model=weights)
    box.run("chown -R ada /home/ada/.ollama; rockling import /home/ada/.ollama")
    assert box.run("stat -c '%h %U' /home/ada/.ollama/models/blobs/*") == "2 ada"
    assert "usage" in chat(box, "herb:1b")
    box.run("rockling cp herb:1b basil")
    assert box.run("stat -c '%h %U' /var/lib/rockling/models/herb-1b/*") == "2 rockling"
    box.run("rockling rm herb:1b")
    assert "usage" in chat(box, "basil")
    box.run("rockling rm basil")
    assert box.run("stat -c '%h %U' /home/ada/.ollama/models/blobs/*") == "1 ada"


def test_the_daemon_is_confined(box):
    for service in ("rockling", "rockling-node"):
        box.run(f"systemd-analyze security --threshold=25 {service}.service")
        assert not box.attempt(f"systemd-analyze verify --man=no {service}.service").stderr
    daemon = unit(box, "MainPID")
    user, groups = box.run(f"ps -o user:20= -o supgrp:60= {daemon}").split()
    assert user == "rockling" and {"render", "video"} <= set(groups.split(","))
    status = box.run(f"cat /proc/{daemon}/status")
    assert "Seccomp:\t2" in status and f"CapBnd:\t{'0' * 16}" in status
    assert not box.run(f"ls /proc/{daemon}/root/home")
    for folder in ("/etc", "/usr", f"{HOME}/runtimes"):
        assert "Read-only" in box.refuses(f"touch /proc/{daemon}/root{folder}/probe")


def test_a_worker_is_the_first_to_be_killed_and_the_daemon_outlives_it(box):
    daemon, [worker] = unit(box, "MainPID"), admin(box, "/loaded")
    assert box.run(f"cat /proc/{worker['pid']}/oom_score_adj") == "1000"
    assert unit(box, "OOMPolicy") == "continue"
    box.run(f"kill -KILL {worker['pid']}")
    wait_until(lambda: "usage" in chat(box))
    assert unit(box, "MainPID") == daemon


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_it_comes_back_when_killed_or_frozen(box, signal):
    restarted_after(box, signal)
    answers(box)
    assert ("Watchdog timeout" in box.journal()) == (signal == "STOP")


def test_a_node_lends_itself_once_it_is_given_an_address(box):
    box.run(f"echo 'ROCKLING_NODE_OPTIONS=--host 127.0.0.1' >>{SETTINGS}")
    box.run("systemctl enable --now rockling-node")
    wait_until(lambda: ":50052" in box.run("ss --listening --tcp --numeric"))
    box.run("rockling set eye nodes=127.0.0.1")
    answers(box)
    assert ":50052" in box.run("ss --tcp --numeric state established")
    box.run("rockling set eye nodes=; systemctl disable --now rockling-node")


def test_on_a_board_it_reads_the_load_raises_clocks_and_drives_the_npu(box):
    pretend_to_be_a_board(box)
    box.run(f"echo ROCKLING_SYSROOT=/srv/board >>{SETTINGS}")
    # Nothing listens at this proxy, so the runtime cannot be fetched.
    result = box.attempt(f"https_proxy=http://127.0.0.1:9 {INSTALL}")
    assert result.returncode == 0 and "Models run on the CPU" in result.stderr, result.stderr

    assert "denied" in box.refuses("cat /sys/kernel/debug/rknpu/load", "rockling")
    assert admin(box, "/status")["npu"]["load"] == [0, 45, 100]
    governors = f"/{boards.POLICY}4/scaling_min_freq /sys/class/devfreq/{{dmc,*.npu}}/governor"
    box.run(f"touch --date=@0 {governors}")
    answers(box)
    wait_until(lambda: "0" not in box.run(f"stat -c %Y {governors}").split())

    write_rkllm(box.path("/srv/npu/npu.rkllm"))
    write_tokenizer(box.path("/srv/npu"))
    for user, version in (("root", "1.2.3"), ("ada", "1.3.0")):
        shutil.copy(stand_in(version), box.path("/srv/librkllmrt.so"))
        box.run("umask 077; rockling engine install rkllm --from /srv/librkllmrt.so", user)
    [engine] = [engine for engine in admin(box, "/engines") if engine["name"] == "rkllm"]
    assert engine["libraries"] == ["rkllm 1.3.0", "rkllm 1.2.3"]
    box.run("rockling import /srv/npu --name npu")
    assert chat(box, "npu", "say:Hello;")["choices"][0]["message"]["content"] == "Hello"
    box.run(f"rockling rm npu; sed -i /SYSROOT/d {SETTINGS}")


def pretend_to_be_a_board(box):
    """Until the next boot, the container's /sys is an RK3588's, laid out as the kernel does."""
    boards.write_tree(box.path("/srv/board"), boards.RK3588 | {"run": PurePath("/run")})
    box.run("""
        cd /srv/board
        mkdir -p sys/fs/cgroup sys/devices/platform sys/firmware/devicetree
        cp -r proc/device-tree sys/firmware/devicetree/base
        for device in $(ls sys/class/devfreq); do
            mv sys/class/devfreq/$device sys/devices/platform
            ln -s ../../devices/platform/$device sys/class/devfreq
        done
        chmod 700 sys/kernel/debug
        mv sys /srv/sys
        ln -s /sys sys
        mount --rbind /sys/fs/cgroup /srv/sys/fs/cgroup
        mount --rbind /srv/sys /sys
    """)


def test_it_starts_at_boot_and_finds_a_disk_that_mounts_late(box):
    box.run(f"""
        systemctl stop rockling
        mkdir /srv/disk /ssd
        mv {HOME}/models /srv/disk/rockling
        echo ROCKLING_MODELS={SSD_MODELS} >>{SETTINGS}
    """)
    box.reboot()
    assert unit(box, "ActiveState") == "active"
    wait_until(lambda: "error" in chat(box))
    box.run("mount --bind /srv/disk /ssd")
    wait_until(lambda: "usage" in chat(box))
    box.run("rockling import /home/ada/eye/tiny-vision.gguf --name second")
    answers(box, "second")


def test_an_upgrade_from_a_url_keeps_models_keys_and_settings(box):
    key = box.run("rockling key create kitchen")
    box.run("rockling config require_keys=true >/dev/null")
    variables = box.path(SETTINGS).read_text()
    altered(built(), box.path("/srv/next.deb"), Version=f"{__version__}.1")
    server = "/usr/lib/rockling/bin/python3.12 -Bm http.server --bind 127.0.0.1 --directory /srv"
    box.run(f"systemd-run --unit=site {server}")
    wait_until(lambda: ":8000" in box.run("ss --listening --tcp --numeric"))
    assert "download failed" in box.refuses("/srv/install.sh http://127.0.0.1:8000/absent.deb")

    box.run("/srv/install.sh ' http://127.0.0.1:8000/next.deb '; systemctl stop site")
    assert box.run("dpkg-query --show rockling").split()[1] == f"{__version__}.1"
    assert box.path(SETTINGS).read_text() == variables
    assert chat(box)["error"]["code"] == "unauthorized"
    answers(box, "second", key=key)
    assert "is newer than" in box.refuses(INSTALL)


def test_removing_keeps_the_data_for_the_next_install(box):
    box.run("/srv/install.sh --uninstall")
    assert not box.path("/usr/lib/rockling").exists()
    assert not box.attempt("pgrep --uid rockling").stdout
    box.run("dpkg --install /srv/next.deb")
    assert {model["name"] for model in admin(box, "/models")} == {"eye", "second"}
    assert chat(box)["error"]["code"] == "unauthorized"
    assert "Traceback" not in box.journal()


def test_purging_deletes_the_state_and_no_models_elsewhere(box):
    models = box.run(f"find {SSD_MODELS} -type f")
    box.run(f"ln -s {SSD_MODELS} {HOME}/models; mkdir {HOME}/disk; mount --bind /ssd {HOME}/disk")
    said = box.run("apt-get purge --yes rockling")
    assert f"Deleting {HOME}" in said and f"Leaving {HOME}/disk" in said
    assert box.run(f"ls -A {HOME}") == "disk"
    assert "gguf" in models and box.run(f"find {SSD_MODELS} -type f") == models
    assert not box.run("find /etc /usr -iname '*rockling*'")
