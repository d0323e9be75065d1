"""/v1/models."""

from litestar import get

from appliance.api.http_request import HttpRequest
from appliance.models.model import Model
from appliance.models.names import parse_reference


def _entry(name: str, model: Model) -> dict[str, object]:
    context = model.context(model.main_file)
    sees_images = any(file.sees_images for file in model.files)
    return {
        "id": name,
        "object": "model",
        "created": int(model.added),
        "owned_by": "rockling",
        "kind": model.main_file.info.kind,
        # The context, under vLLM's name and under llama-server's.
        "max_model_len": context,
        "meta": {"n_ctx": context},
        "aliases": model.aliases,
        "architecture": {"input_modalities": ["text", "image"] if sees_images else ["text"]},
    }


@get("/v1/models")
async def list_models(request: HttpRequest) -> dict[str, object]:
    entries = [_entry(name, model) for name, model in request.services.library.usable_names()]
    return {"object": "list", "data": entries}


@get("/v1/models/{name:path}")
async def retrieve_model(request: HttpRequest, name: str) -> dict[str, object]:
    reference = parse_reference(name.removeprefix("/"))
    model = request.services.library.resolve(reference.model)
    if reference.adapter is None:
        return _entry(model.name, model)
    model.adapter(reference.adapter)
    return _entry(f"{model.name}+{reference.adapter}", model)
