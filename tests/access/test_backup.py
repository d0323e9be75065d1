import json

import pytest

from appliance.models.sources.address import address_of, parse_source
from tests.support.credentials import bearer, new_key
from tests.support.daemon import Daemon, error_of
from tests.support.loopback_hub import LoopbackHub

AT_ODDS = {"kv_type": "q8_0", "flash_attention": "off"}


def state(daemon):
    return daemon.get("/backup") | {"made": 0}


def restore(daemon, backup):
    return daemon.admin.post("/restore", json=backup).raise_for_status().json()


def test_a_new_board_becomes_the_old_one(home, tmp_path, tiny_file):
    with LoopbackHub() as hub:
        body = {"source": hub.add_file("Tiny.gguf", tiny_file.read_bytes()), "name": "pulled"}
        home.ended(home.admin.post("/downloads", json=body).json()["id"])
        home.set("pulled", system="Sei h\u00f6flich.\n", stop=["a, b"], context=64)
        home.admin.put("/aliases/gpt-4", json={"model": "pulled"})
        home.admin.put("/active", json={"model": "pulled"})
        home.configure(require_keys=True, allowed_hosts="ai.example.org")
        key, revoked = new_key(home, "voice", priority="high"), new_key(home, "old")
        home.admin.delete("/keys/old")
        saved, settings = home.admin.get("/backup"), home.get("/models/pulled")["settings"]
        home.admin.delete("/models/pulled")
        assert "attachment" in saved.headers["content-disposition"] and key not in saved.text

        with Daemon(tmp_path) as board:
            arriving, left_to_do = restore(board, saved.json())["notes"]
            assert "pulled is being downloaded" in arriving and "Add tiny" in left_to_do
            assert board.ended(board.get("/downloads")[0]["id"])["state"] == "done"
            model = board.get("/models/gpt-4")
            assert (model["name"], model["active"], model["settings"]) == ("pulled", True, settings)
            assert board.get("/config") == home.get("/config")
            assert [(k["name"], k["priority"]) for k in board.get("/keys")] == [("voice", "high")]
            assert board.http.get("/v1/models", headers=bearer(key)).is_success
            assert "revoked" in board.http.get("/v1/models", headers=bearer(revoked)).text


@pytest.mark.parametrize(
    "pulled",
    [
        "acme/Tiny-GGUF:Q4_0",
        "acme/Tiny-GGUF:Tiny-Q4_0.gguf",
        "https://huggingface.co/acme/Tiny/tree/v2",
        "https://huggingface.co/acme/Tiny:q8_0/tree/main/Small",
        "https://huggingface.co/acme/Tiny/blob/refs%2Fpr%2F1/npu/A%20%231.rkllm",
        "qwen3:1.7b",
        "https://files.example/Tiny.gguf",
    ],
)
def test_a_backup_names_the_very_files_that_were_pulled(pulled):
    def facts(source):
        path = getattr(source, "path", "").lower()
        return source.key, source.quant, getattr(source, "revision", None), path

    source = parse_source(pulled)
    assert facts(parse_source(address_of(source.key))) == facts(source)


def test_a_model_with_a_file_for_each_processor_gets_both_back(home):
    with LoopbackHub() as hub:
        sources = [f"{hub.url}/files/both.{suffix}" for suffix in ("gguf", "rkllm")]
        restore(home, state(home) | {"models": [{"name": "both", "sources": sources}]})
        downloads = [d for d in home.get("/downloads") if d["name"] == "both"]
        assert sorted(home.ended(d["id"])["source"] for d in downloads) == sources


@pytest.mark.parametrize(
    ("file", "sign"),
    [
        (b"SQLite format 3\0\xff", "JSON"),
        (b'{"format": "rockling-ba', "truncated"),
        (b'{"format": "rockling-backup",}', "trailing comma"),
        (b"[]", "braces. Use"),
    ],
)
def test_another_file_is_called_that(home, file, sign):
    message = error_of(home.admin.post("/restore", content=file), 400)["message"]
    assert "not a Rockling backup" in message and sign in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_backup_undoes_later_changes_however_an_editor_saved_it(home, encoding):
    new_key(home, "app")
    home.admin.put("/active", json={"model": "tiny"})
    home.configure(max_tools=7)
    before = state(home)
    home.configure(max_tools=8, require_keys=True)
    home.set("tiny", temperature=0.25)
    home.admin.put("/aliases/later", json={"model": "tiny"})
    home.admin.patch("/keys/app", json={"priority": "low"})
    file = json.dumps(before, indent=2).replace("\n", "\r\n").encode(encoding)
    (note,) = home.admin.post("/restore", content=file).json()["notes"]
    assert "get in without a key" in note
    assert state(home) == before


def test_a_restore_neither_revives_a_key_nor_drops_one(home):
    leaked, backup = new_key(home, "app"), state(home)
    home.admin.delete("/keys/app")
    new_key(home, "app")
    backup["keys"].append(backup["keys"][-1] | {"digest": "0" * 64})
    stays_revoked, renamed = restore(home, backup)["notes"]
    assert "stays revoked" in stays_revoked and "app-2" in renamed
    assert sorted(key["name"] for key in home.get("/keys")) == ["app", "app-2"]
    error_of(home.http.get("/v1/models", headers=bearer(leaked)), 401)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"format": None}, "not a Rockling backup"),
        ({"version": 2}, "Upgrade"),
        ({"version": None}, "`version` is required"),
        ({"keys": None}, "`keys` is required"),
        ({"keys": [{"name": "a"}]}, "keys[0].digest"),
        ({"settings": {"max_tools": -1}}, "max_tools"),
        ({"models": [{"name": "tiny", "settings": {"engine": "steam"}}]}, "For tiny"),
        ({"models": [{"name": "absent", "settings": {"cut": "("}}]}, "For absent"),
        ({"models": [{"name": "tiny", "settings": {"template": "{% if"}}]}, "For tiny"),
        ({"models": [{"name": "tiny", "settings": AT_ODDS}]}, "flash attention"),
        ({"models": [{"name": "tiny", "aliases": ["<b>"]}]}, "cannot be a name"),
    ],
)
def test_a_damaged_backup_changes_nothing(home, damage, cause):
    new_key(home, "app")
    before = state(home)
    other = {"settings": {"max_tools": 7}, "keys": [before["keys"][-1] | {"digest": "1" * 64}]}
    refused = home.admin.post("/restore", json=before | other | damage)
    message = error_of(refused, 400)["message"]
    assert message.startswith("Nothing was restored.") and cause in message
    home.configure()  # Reads the settings from the database again.
    assert state(home) == before
    restore(home, before)  # And this the keys.
    assert state(home) == before
