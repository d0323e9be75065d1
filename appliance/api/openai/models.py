"""/v1/models."""

from datetime import UTC, datetime

from litestar import get

from appliance.api.http_request import HttpRequest
from appliance.models.model import Model
from appliance.models.names import parse_reference

_ANTHROPIC_HEADER = "anthropic-version"


def _entry(name: str, model: Model) -> dict[str, object]:
    context = model.listed_context
    inputs = ["audio" if model.role == "transcription" else "text"]
    if any(file.sees_images for file in model.files):
        inputs.append("image")
    return {
        "id": name,
        "object": "model",
        "created": int(model.added),
        "owned_by": "rockling",
        "kind": model.main_file.info.kind,
        # The context, under vLLM's name and under llama-server's.
        **({"max_model_len": context, "meta": {"n_ctx": context}} if context else {}),
        "aliases": model.aliases,
        "architecture": {"input_modalities": inputs},
    }


def _for_anthropic(name: str, model: Model) -> dict[str, object]:
    """Its clients ask the same route, and look for other fields."""
    return _entry(name, model) | {
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(int(model.added), UTC),
        "lifecycle": "active",
        "max_input_tokens": model.listed_context,
    }


@get(["/v1/models", "/models"])
async def list_models(request: HttpRequest) -> dict[str, object]:
    models = request.services.library.usable_names()
    if _ANTHROPIC_HEADER not in request.headers:
        return {"object": "list", "data": [_entry(*named) for named in models]}
    entries = [_for_anthropic(*named) for named in models]
    first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
    return {
        "object": "list",
        "data": entries,
        "has_more": False,
        "first_id": first,
        "last_id": last,
    }


@get(["/v1/models/{name:path}", "/models/{name:path}"])
async def retrieve_model(request: HttpRequest, name: str) -> dict[str, object]:
    reference = parse_reference(name.removeprefix("/"))
    model = request.services.library.resolve(reference.model)
    entry = _for_anthropic if _ANTHROPIC_HEADER in request.headers else _entry
    if reference.adapter is None:
        return entry(model.name, model)
    model.adapter(reference.adapter)
    return entry(f"{model.name}+{reference.adapter}", model)
