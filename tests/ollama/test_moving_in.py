"""`rockling import` of Ollama's folder and of a Modelfile."""

import json
import os

import pytest

from appliance.cli import from_ollama
from appliance.core.errors import InvalidRequestError
from appliance.models.ollama.manifest import LONGEST_TEXT
from tests.support.ollama_store import LIBRARY, store_model
from tests.support.tiny_models import write_gguf, write_lora
from tests.support.tiny_vision import write_vision_model


def state_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {it: (it.read_bytes(), it.stat().st_mtime_ns, it.stat().st_mode) for it in files}


def test_a_store_comes_over_as_far_as_it_can_and_stays_untouched(workshop, tmp_path):
    store = tmp_path / ".ollama" / "models"
    weights = write_gguf(tmp_path / "m.gguf", seed=9)[0].read_bytes()
    lora = write_lora(tmp_path / "lora.gguf", seed=3).read_bytes()
    model, projector = (path.read_bytes() for path in write_vision_model(tmp_path))
    blobs = store_model(store, f"{LIBRARY}/herb/1b", model=weights, template=b"{{ .Messages }}")
    limits = b'{"num_predict": 12, "stop": ["END"], "novelty": 1}'
    layers = {"model": weights, "adapter": lora, "system": b"Be Basil.", "params": limits}
    store_model(store, "registry.ollama.ai/me/Basil/latest", **layers)
    store_model(store, "hf.co/Acme/Eyes-GGUF/Q4_0", model=model, projector=projector)
    store_model(store, f"{LIBRARY}/tiny/latest", model=weights)
    store_model(store, f"{LIBRARY}/giant/cloud")
    store_model(store, f"{LIBRARY}/lost/latest", model=b"gone")["model"].unlink()
    (store / "manifests" / LIBRARY / "lost" / "torn").write_text("{")
    before = state_of(store)

    output, _ = (process := workshop.spawn("import", tmp_path / ".ollama")).communicate()
    came, stayed = output.split("Did not come over:")
    assert process.returncode == 1 and state_of(store) == before
    assert "herb:1b\n    Its Go template gives way" in came
    assert "me/Basil:latest\n    Its parameter novelty = 1 is left out" in came
    assert "tiny:latest\n    Another model has that name" in stayed
    assert "giant:cloud\n    It has no GGUF file" in stayed
    assert "missing or incomplete" in stayed and "is damaged" in stayed

    basil = workshop.get("/models/me/Basil:latest")
    assert blobs["model"].samefile(basil["files"][0]["path"])
    expected = {"system": "Be Basil.", "max_tokens": 12, "stop": ["END"]}
    assert expected.items() <= basil["settings"].items()
    assert workshop.text("me/basil") != workshop.text("herb:1b")
    assert workshop.worker("me/basil") == workshop.worker("herb:1b")
    shown = workshop.http.post("/api/show", json={"model": "hf.co/Acme/Eyes-GGUF:Q4_0"}).json()
    assert "vision" in shown["capabilities"]

    workshop.set("me/basil", max_tokens=20)
    again = json.loads(workshop.spawn("import", store, "--json").communicate()[0])
    assert sorted(it["state"] for it in again) == ["failed"] * 4 + ["present"] * 3
    assert workshop.get("/models/me/basil")["settings"]["max_tokens"] == 20
    workshop.admin.delete("/models/herb:1b").raise_for_status()
    assert state_of(store) == before


def test_a_store_cannot_have_root_fetch_other_files(workshop, tmp_path):
    def lead_away(blob, content):
        (elsewhere := tmp_path / blob.name).write_bytes(content)
        blob.unlink()
        blob.symlink_to(elsewhere)
        return elsewhere

    store = tmp_path / "models"
    weights = write_gguf(tmp_path / "m.gguf", seed=11)[0].read_bytes()
    told = store_model(store, f"{LIBRARY}/sly/told", model=weights, system=b"123456")
    seen = store_model(store, f"{LIBRARY}/sly/seen", model=weights, projector=b"654321")
    store_model(store, f"{LIBRARY}/sly/long", model=weights, license=bytes(LONGEST_TEXT + 1))
    store_model(store, f"{LIBRARY}/sly/" + os.fsdecode(b"caf\xe9"), model=weights)
    store_model(store, f"{LIBRARY}/sly/fair", model=weights)
    os.mkfifo(store / "manifests" / LIBRARY / "sly" / "pipe")
    targets = [lead_away(it, b"secret") for it in (told["system"], seen["projector"])]
    targets.append(lead_away(told["model"], weights))

    outcomes = json.loads(workshop.spawn("import", store, "--json").communicate()[0])
    said = {it["name"]: f"{it['state']} {it['notices']}" for it in outcomes}
    assert said.pop("sly:fair") == "imported []"
    causes = {"told": "checksum", "seen": "has the digest", "long": "take more than"}
    causes |= {"caf\ufffd": "cannot be a name", "pipe": "is damaged"}
    assert all(cause in said[f"sly:{tag}"] for tag, cause in causes.items()), said
    assert [it.stat().st_nlink for it in targets] == [1, 1, 1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("FROM ./pipe", "a pipe or a device"),
        ("FROM ./m.gguf\nADAPTER ./pipe", "a pipe or a device"),
        ("FROM ./m.gguf\nFROM ./diary", "diary is no GGUF file"),
        ("FROM ~\0/m.gguf", "Line 1: FROM has a zero byte"),
    ],
)
def test_a_modelfile_names_only_a_models_files(tmp_path, monkeypatch, lines, message):
    monkeypatch.setattr(from_ollama, "Client", lambda: None)  # Nothing may be sent.
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    (tmp_path / "diary").write_text("Dear diary")
    with pytest.raises(InvalidRequestError, match=message):
        from_ollama.import_modelfile(tmp_path / "Modelfile", lines, "mine", None)


def test_a_folder_with_only_ollamas_key_points_to_the_services_store(workshop, tmp_path):
    (tmp_path / ".ollama").mkdir()
    assert "sudo rockling import /usr/share/ollama" in workshop.refuses(
        "import", tmp_path / ".ollama"
    )


def test_a_modelfile_brings_its_file_and_can_be_edited_and_imported_again(workshop, tmp_path):
    [original] = write_gguf(tmp_path / "my model.gguf", seed=10)
    modelfile = tmp_path / "Chef.Modelfile"
    for dish in ("crêpes", "soup"):
        text = f'FROM "./my model.gguf"\nSYSTEM """Cook\n{dish}."""\nPARAMETER num_ctx 256\n'
        modelfile.write_text(text, encoding="utf-16", newline="\r\n")
        assert "chef is ready" in workshop.run("import", modelfile)
        chef = workshop.get("/models/chef")
        assert (chef["settings"]["system"], chef["context"]) == (f"Cook\n{dish}.", 256)
    assert not original.samefile(chef["files"][0]["path"])
    modelfile.write_text("FROM tiny")
    assert "belongs to another model" in workshop.refuses("import", modelfile)
