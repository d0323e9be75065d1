"""/props and /v1/health. They come from memory, and load no model."""

import msgspec
from litestar import get

from appliance import __version__
from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.models.names import DEFAULT, parse_reference


@get("/props")
async def props(request: HttpRequest) -> Json:
    name = request.query_params.get("model", "").strip() or DEFAULT
    model = request.services.library.resolve(parse_reference(name).model)
    settings = model.settings
    limits = {"n_predict": settings.replying.max_tokens, "stop": settings.replying.stop}
    return {
        "default_generation_settings": {
            "n_ctx": model.listed_context,
            "params": msgspec.structs.asdict(settings.sampling) | limits,
        },
        "total_slots": settings.loading.parallel,
        # Apps show the path's end as the model's name. The rest is not theirs to know.
        **dict.fromkeys(("model_alias", "model_path"), model.name),
        "chat_template": model.template,
        # Where a template lacks one of these, Rockling makes up for it.
        "chat_template_caps": dict.fromkeys(
            ("supports_tools", "supports_tool_calls", "supports_system_role"), model.chats
        ),
        "modalities": {"vision": any(file.sees_images for file in model.files), "audio": False},
        "build_info": f"rockling-{__version__}",
    }


@get("/v1/health")
async def health() -> Json:
    return {"status": "ok"}
