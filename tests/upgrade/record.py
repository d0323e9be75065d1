"""Use a release's daemon as an owner would, and keep the home that it leaves.

    python -m tests.upgrade.record CHECKOUT NAME

CHECKOUT holds the release, which runs in this environment. The result goes to `homes/NAME`.
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.credentials import PASSWORD, bearer, logged_in, new_key, new_link, signed_on
from tests.support.daemon import eventually
from tests.support.foreign_server import ForeignServer
from tests.support.loopback_hub import Hold, LoopbackHub
from tests.support.npu import Board
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.upgrade import snapshot
from tests.upgrade.answers import answers

SYSTEM_PROMPT = "\n".join(f"Lamp {n} is in room {n * n}." for n in range(40))
TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "config.json")


def add_models(board, seeds):
    def add(name, *files, **settings):
        board.add_files(name, [seeds[file] for file in files], **settings)

    add("chat", "tiny.gguf", context=2048, temperature=0.3, stop=["END"], system="Be brief.")
    add("split", *(name for name in seeds if name.startswith("split")), kv_type="q8_0", top_k=5)
    add("vision", "tiny-vision.gguf", "mmproj-tiny-vision.gguf", priority="low", keep_alive="1h")
    add("embedder", "embedder.gguf", pinned=True)
    add("npu", "npu.rkllm", *TOKENIZER, rkllm_version="1.3.0")
    add("fallen-back", "tiny.gguf")
    add("fallen-back", "other-chip.rkllm", *TOKENIZER)
    board.text("fallen-back")
    board.send("/adapters", [seeds["lora.gguf"]], model="chat", name="pirate", scale=0.5)
    board.run("use", "chat")
    board.run("alias", "add", "gpt-4o", "chat")
    copy = {"source": "chat", "destination": "twin"}
    board.http.post("/api/copy", json=copy, headers=bearer(board.token)).raise_for_status()


def drop_in_files(board, seeds):
    for name in ("dropped.gguf", "gone.gguf"):
        shutil.copy(seeds["tiny.gguf"], board.models / name)
    (board.models / "broken.gguf").write_text("<html>Not found</html>")
    eventually(lambda: {"dropped", "gone", "broken"} <= board.listed().keys())
    board.set("gone", top_k=7)
    (board.models / "gone.gguf").unlink()
    eventually(lambda: board.listed()["gone"]["state"] == "missing")


def download(board, hub, weights):
    def begin(source, name):
        body = {"source": source, "name": name}
        return board.admin.post("/downloads", json=body).raise_for_status().json()["id"]

    def begin_and_stall(name):
        hub.fail(f"{name}.gguf", None, Hold(len(weights) // 2))
        download_id = begin(hub.add_file(f"{name}.gguf", weights), name)
        eventually(lambda: board.get(f"/downloads/{download_id}")["completed"])
        return download_id

    hub.add_repository("acme/tiny-gguf", {"tiny-q4_0.gguf": weights})
    board.ended(begin("acme/tiny-gguf", "pulled"))
    board.set("pulled", top_p=0.5)
    board.run("alias", "add", "small", "pulled")
    board.ended(begin(hub.add_ollama_model("acme/herb:1b", model=weights), "herb"))
    board.ended(begin(f"{hub.url}/files/absent.gguf", "failed"))
    board.admin.delete(f"/downloads/{begin_and_stall('cancelled')}").raise_for_status()
    board.admin.post(f"/downloads/{begin_and_stall('paused')}/pause").raise_for_status()


def connect(board, server):
    server.answers = {"/v1/models": (200, {"data": [{"id": "big", "kind": "chat"}]})}
    body = {"name": "desktop", "url": server.url, "key": "the-desktops-key"}
    board.admin.post("/remotes", json=body).raise_for_status()
    board.set("desktop", failover="chat")


def let_in(board, provider):
    """The secrets that the owner and the apps then hold."""
    board.configure(
        oidc_issuer=provider.issuer,
        oidc_client_id=CLIENT_ID,
        oidc_client_secret=CLIENT_SECRET,
        oidc_group="admins",
    )
    keys = {
        "app": new_key(board, "Küche", priority="high"),
        "owner": new_key(board, "scripts", owner=True),
        "revoked": new_key(board, "leaked"),
    }
    board.admin.delete("/keys/leaked").raise_for_status()
    browsers = {"password": logged_in(board), "oidc": signed_on(board)}
    cookies = {way: client.cookies["rockling_login"] for way, client in browsers.items()}
    secrets = {"keys": keys, "cookies": cookies, "link": new_link(board)}
    return secrets | {"password": PASSWORD, "token": board.token}


def use(board, key):
    """Leaves counts, speeds, a known system prompt, and a model that an app wants kept."""

    def ask(path, **body):
        board.http.post(path, json=body, headers=bearer(key)).raise_for_status()

    for question in ("Is it on?", "Who is in?"):
        turns = (("system", SYSTEM_PROMPT), ("user", question))
        messages = [{"role": role, "content": text} for role, text in turns]
        ask("/v1/chat/completions", model="default", messages=messages, max_tokens=1)
    ask("/v1/completions", model="pulled", prompt=SYSTEM_PROMPT, max_tokens=64, ignore_eos=True)
    for name in board.loaded().keys() - {"embedder"}:
        board.run("stop", name)
    ask("/api/generate", model="dropped", keep_alive=-1)


def record(checkout, target, folder):
    (folder / "seeds").mkdir()
    seeds = snapshot.write_seeds(folder / "seeds")
    with LoopbackHub() as hub, ForeignServer() as server, Provider() as provider:
        command = [sys.executable, "-P", "-m", "appliance"]
        board = Board(folder, "1.3.0", command=command, PYTHONPATH=checkout, HF_ENDPOINT=hub.url)
        (board.home / "rockling.db").write_text("What a power cut has left.")
        with board:
            add_models(board, seeds)
            drop_in_files(board, seeds)
            download(board, hub, seeds["tiny.gguf"].read_bytes())
            connect(board, server)
            secrets = let_in(board, provider)
            board.configure(require_keys=True, allowed_hosts="llm.example.org", cache_disk_mb=500)
            use(board, secrets["keys"]["app"])
            board.stop()
            shutil.rmtree(board.home / "backups")  # Today's is from before all this.
            board.start()
            eventually(lambda: len(board.loaded()) == 2 and any(board.home.glob("backups/daily*")))
            session = {
                "secrets": secrets,
                "answers": answers(board),
                "speeds": board.listed()["pulled"]["speeds"],
                "history": board.get("/history"),
            }
        target.mkdir(parents=True)
        places = snapshot.places(board, hub, server, provider)
        snapshot.save(board.home, session | {"time": time.time()}, target, seeds, places)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not Path(sys.argv[1], "appliance").is_dir():
        sys.exit(__doc__)
    with TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), snapshot.HOMES / sys.argv[2], Path(folder))
