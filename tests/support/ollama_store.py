"""A folder of models, laid out as Ollama's is."""

import hashlib
import json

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
