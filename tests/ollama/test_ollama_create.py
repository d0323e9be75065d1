"""/api/create and /api/blobs, and who may use them."""

import hashlib
import os

import ollama
import pytest

from appliance.models import disk
from appliance.models.ollama.modelfile import parse
from tests.support.credentials import bearer, new_key
from tests.support.loopback_hub import LoopbackHub
from tests.support.ollama_wire import client_of, lines_of, refusal_of
from tests.support.tiny_models import write_gguf, write_lora
from tests.support.tiny_vision import write_variant

GREEDY = {"temperature": 0, "num_predict": 8}
TURNS = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Mario!"}]
HELLO = [{"role": "user", "content": "Hello"}]
NO_BLOB = f"sha256:{'0' * 64}"


@pytest.fixture
def owner(workshop):
    return client_of(workshop, owner=True)


def create(daemon, **body):
    return daemon.admin.post(f"{daemon.url}/api/create", json=body)


def changed(daemon, name):
    model = daemon.get(f"/models/{name}")
    return {setting: model["settings"][setting] for setting in model["changed_settings"]}


def waiting(daemon):
    return [path for path in (daemon.models / ".incoming").rglob("*") if path.is_file()]


def test_a_derived_model_has_its_own_opening_and_its_bases_worker(workshop, owner):
    owner.create("mario", from_="tiny:latest", system="Be Mario.", messages=TURNS, license="MIT")
    spelled_out = [{"role": "system", "content": "Be Mario."}, *TURNS, *HELLO]
    mario, tiny, plain = (
        owner.chat(name, messages, options=GREEDY)
        for name, messages in [("mario", HELLO), ("tiny", spelled_out), ("tiny", HELLO)]
    )
    assert (mario.message, mario.prompt_eval_count) == (tiny.message, tiny.prompt_eval_count)
    assert mario.prompt_eval_count > plain.prompt_eval_count
    assert workshop.worker("mario") == workshop.worker("tiny")
    unasked = {"model": "mario", "messages": spelled_out[:1]}
    prompt = workshop.http.post("/apply-template", json=unasked).json()["prompt"]
    assert "Mario!<|im_end|>" in prompt  # Its example is not taken for a reply to go on with.
    assert (owner.show("mario").license, owner.show("tiny").license) == ("MIT", "")


def test_the_shown_modelfile_says_what_was_asked_for(workshop, owner):
    parameters = {"num_ctx": 256, "num_predict": 9, "top_p": 0.5, "stop": [" A", "B"]}
    owner.create("shown", from_="tiny", system='Say\n"hi"', messages=TURNS, parameters=parameters)
    text = client_of(workshop).show("shown").modelfile
    settings = parse(text).definition.settings()
    assert str(workshop.models) not in text and parse(text).sources == ["shown"]
    assert settings == {
        "context": 256,
        "max_tokens": 9,
        "top_p": 0.5,
        "stop": (" A", "B"),
        "system": 'Say\n"hi"',
        "messages": ("user: Who?", "assistant: Mario!"),
    }


def test_creating_again_replaces_a_model_and_keeps_its_aliases(workshop, owner):
    owner.create("draft", from_="tiny", system="One", parameters={"top_k": 3})
    workshop.admin.put("/aliases/sketch", json={"model": "draft"}).raise_for_status()
    owner.create("draft", from_="tiny", system="Two", parameters={"num_predict": 5})
    assert changed(workshop, "sketch") == {"system": "Two", "max_tokens": 5}
    files = workshop.get("/models/draft")["files"]
    owner.create("draft", from_="draft", parameters={"num_predict": -1, "num_ctx": 128})
    assert changed(workshop, "draft") == {"system": "Two", "context": 128}
    assert workshop.get("/models/draft")["files"] == files
    assert len(list(workshop.models.glob("draft*"))) == 1


def test_a_go_template_gives_way_and_a_jinja_one_counts(workshop):
    body = {"from": "tiny", "template": "{{ .System }} {{ .Prompt }}"}
    lines = lines_of(create(workshop, model="go", parameters={"num_keep": 4}, **body))
    assert [line["status"] for line in lines[-3:]] == [
        "Rockling has no use for num_keep.",
        "Its Go template gives way to the model's own.",
        "success",
    ]
    assert changed(workshop, "go") == {}
    body["template"] = "{% for m in messages %}{{ m.content }}{% endfor %}"
    lines_of(create(workshop, model="jinja", **body))
    assert changed(workshop, "jinja") == {"template": body["template"]}


def test_an_upload_as_open_webui_makes_it(workshop, tmp_path):
    def recommend(writer):
        writer.add_float32("general.sampling.temp", 0.6)
        writer.add_int32("general.sampling.top_k", 20)
        writer.add_float32("general.sampling.top_p", 7)
        writer.add_license("apache-2.0")

    write_variant(path := tmp_path / "Mine-Q4_0.gguf", recommend)
    headers = bearer(new_key(workshop, "webui", owner=True))
    digest = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    body = {"model": path.stem, "files": {path.name: digest}, "stream": False}
    for known, stored in [(404, 201), (200, 200)]:
        blob = f"/api/blobs/{digest}"
        assert workshop.http.head(blob, headers=headers).status_code == known
        sent = workshop.http.post(blob, headers=headers, content=path.read_bytes())
        assert sent.status_code == stored
        made = workshop.http.post("/api/create", headers=headers, json=body)
        assert made.json() == {"status": "success"}
    assert changed(workshop, "Mine-Q4_0") == {"temperature": 0.6, "top_k": 20}
    assert client_of(workshop).show("mine-q4_0").license == "apache-2.0"
    assert not waiting(workshop)


def test_an_adapter_applies_unasked_until_it_is_removed(workshop, owner, tmp_path):
    digest = owner.create_blob(write_lora(tmp_path / "pirate.gguf", seed=1))
    owner.create("pirate", from_="tiny", adapters={"pirate.gguf": digest})
    assert workshop.text("pirate") == workshop.text("pirate+pirate") != workshop.text("tiny")
    page = workshop.admin.get(f"{workshop.url}/admin/model?name=pirate").text
    assert "used by default" in page and "Apps that ask for pirate will get it without." in page
    owner.delete("pirate+pirate")
    assert workshop.text("pirate") == workshop.text("tiny")
    unknown = workshop.admin.patch("/models/pirate", json={"settings": {"adapter": "poet"}})
    assert "has no adapter 'poet'" in unknown.text


def test_an_edit_deletes_no_adapter(workshop, owner, tmp_path):
    digest = owner.create_blob(write_lora(tmp_path / "poet.gguf", seed=2))
    owner.create("bard", from_="tiny", adapters={"poet.gguf": digest})
    adapted = workshop.text("bard")
    owner.create("bard", from_="tiny", system="Rhyme.")
    assert workshop.text("bard+poet") == adapted != workshop.text("bard")


def test_no_name_among_the_files_overwrites_an_installed_one(workshop, owner, tmp_path):
    [path] = write_gguf(tmp_path / "kept.gguf", seed=12)
    owner.create("kept", files={path.name: (weights := owner.create_blob(path))})
    (tmp_path / "note").write_text("A note")
    note = owner.create_blob(tmp_path / "note")
    with pytest.raises(ollama.ResponseError, match=r"Two of the files are called kept\.gguf"):
        owner.create("other", files={"a.gguf": weights, "note": note, "kept.gguf": note})
    assert (workshop.models / "kept" / path.name).read_bytes() == path.read_bytes()


def test_a_copy_where_links_are_forbidden_counts_as_the_same_weights(tmp_path, monkeypatch):
    def forbid(*_):
        raise PermissionError

    (original := tmp_path / "m.gguf").write_bytes(b"GGUF")
    os.utime(original, (1, 1))
    (folder := tmp_path / "derived").mkdir()
    monkeypatch.setattr(os, "link", forbid)
    disk.link_or_copy([original], folder)
    assert disk.footprint([folder / "m.gguf"]) == disk.footprint([original])


def test_a_base_is_pulled_with_its_defaults(workshop, owner, tmp_path):
    [path] = write_gguf(tmp_path / "base.gguf", seed=5)
    layers = {"system": b"Be kind.", "params": b'{"top_k": 7, "seed": 1}', "license": b"Terms"}
    with LoopbackHub() as hub:
        source = hub.add_ollama_model("acme/kind:1b", model=path.read_bytes(), **layers)
        owner.create("kinder", from_=source, parameters={"top_k": 8})
    assert changed(workshop, "kind:1b") == {"system": "Be kind.", "top_k": 7, "seed": 1}
    assert changed(workshop, "kinder") == {"system": "Be kind.", "top_k": 8, "seed": 1}
    assert owner.show("kinder").license == "Terms"
    workshop.set("kind:1b", system="")
    owner.copy("kind:1b", "kind:copy")
    assert changed(workshop, "kind:copy") == {"top_k": 7, "seed": 1}


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({}, 400, "either `from`"),
        ({"modelfile": "FROM tiny"}, 400, "rockling import Modelfile"),
        ({"from": "./absent.gguf"}, 400, "has not been sent"),
        ({"from": "ftp://127.0.0.1/m"}, 400, "does not fetch ftp://"),
        ({"from": "tiny", "parameters": {"nodes": ["a"]}}, 400, "no parameter 'nodes'"),
        ({"from": "tiny", "messages": [{"role": "robot"}]}, 400, "`messages`"),
        ({"from": "tiny", "template": "{% for %}"}, 422, "template"),
        ({"from": "tiny", "quantize": "q9"}, 400, "Cannot quantise"),
        ({"files": {"m.gguf": "../x"}}, 400, "`files"),
        ({"files": {"m.gguf": NO_BLOB}}, 404, "Send it to /api/blobs"),
    ],
)
def test_a_bad_definition_leaves_the_model_as_it_was(workshop, body, status, message):
    before = workshop.get("/models/tiny")
    assert message in refusal_of(create(workshop, model="tiny", stream=False, **body), status)
    assert workshop.get("/models/tiny")["files"] == before["files"]


def test_a_bad_blob_is_not_kept_and_replaces_nothing(workshop, owner, tmp_path):
    for digest, message in [(NO_BLOB, "has the digest"), ("md5:1", "64 hexadecimal")]:
        sent = workshop.admin.post(f"{workshop.url}/api/blobs/{digest}", content=b"text")
        assert message in refusal_of(sent)
    (tmp_path / "page").write_text("<html>")
    with pytest.raises(ollama.ResponseError, match="HTML page"):
        owner.create("tiny", files={"m.gguf": owner.create_blob(tmp_path / "page")})
    assert workshop.text("tiny") and not waiting(workshop)


def test_only_listed_addresses_manage_without_a_key(workshop):
    def attempts(**headers):
        send = workshop.http.request
        return [
            send("POST", "/api/create", headers=headers, json={"model": "a", "from": "tiny"}),
            send("POST", "/api/copy", headers=headers, json={"source": "a", "destination": "b"}),
            send("DELETE", "/api/delete", headers=headers, json={"model": "b"}),
            send("POST", "/api/pull", headers=headers, json={"model": "ftp://127.0.0.1/m"}),
            send("POST", f"/api/blobs/{NO_BLOB}", headers=headers),
        ]

    for response in attempts():
        assert "rockling config allowed_managers=127.0.0.1" in refusal_of(response, 403)
    workshop.configure(allowed_managers="127.0.0.2")
    assert all("allowed_managers" in refusal_of(response, 403) for response in attempts())
    workshop.configure(allowed_managers="127.0.0.0/30")
    assert {it.status_code for it in attempts(Origin="http://localhost:3000")} == {403}
    assert {it.status_code for it in attempts(**{"X-Forwarded-For": "127.0.0.1"})} == {401}
    assert [it.status_code for it in attempts()] == [200, 200, 200, 400, 400]
    assert workshop.http.get("/admin/api/models").status_code == 401
    workshop.configure(allowed_managers="")
