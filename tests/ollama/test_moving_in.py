"""`rockling import` of Ollama's folder and of a Modelfile."""

import hashlib
import json

from tests.support.tiny_models import write_gguf, write_lora
from tests.support.tiny_vision import write_vision_model

LIBRARY = "registry.ollama.ai/library"


def store_model(store, name, **layers):
    """Returns its blobs by their kinds."""
    blobs, listed = {}, []
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, content in layers.items():
        sha256 = hashlib.sha256(content).hexdigest()
        blobs[kind] = store / "blobs" / f"sha256-{sha256}"
        blobs[kind].write_bytes(content)
        media_type = f"application/vnd.ollama.image.{kind}"
        listed.append({"mediaType": media_type, "digest": f"sha256:{sha256}", "size": len(content)})
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"layers": listed}))
    return blobs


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
