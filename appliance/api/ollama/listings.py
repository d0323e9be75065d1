"""What is installed and what is loaded. It all comes from memory, so it answers at once."""

import hashlib
import time

import msgspec
from litestar import get, post, route

from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.wire import ModelBody, moment
from appliance.chat.reply_format import can_think
from appliance.engines.registry import spec_of
from appliance.engines.tasks import GENERATE
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.models.ollama import modelfile
from appliance.models.ollama.definition import PARAMETERS, Definition, Turn

# Apps choose features by this number, so it is that of the Ollama whose API this follows.
_VERSION = "0.33.0-rockling"
# Ollama's command line shows a time this far off as "Forever".
_FOREVER = 100 * 365 * 86400


def _identity(name: str, model: Model) -> Json:
    tagged = name if ":" in name else f"{name}:latest"
    # Not a checksum, which would take minutes to compute; but it changes when the files do.
    files = repr([model.name, *(file.stamp for file in model.files)])
    return {
        "name": tagged,
        "model": tagged,
        "digest": hashlib.sha256(files.encode()).hexdigest(),
        "details": _details(model),
    }


def _details(model: Model) -> Json:
    info = model.main_file.info
    return {
        "parent_model": "",
        "format": info.format,
        "family": _family(model),
        "families": [_family(model)],
        "parameter_size": _abbreviated(info.parameters) if info.parameters else "",
        "quantization_level": (info.quant or "").upper(),
    }


def _family(model: Model) -> str:
    return model.main_file.info.architecture or model.main_file.info.format


def _abbreviated(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f}B"
    return f"{count / 1e6:.0f}M" if count >= 1e6 else f"{count / 1e3:.0f}K"


def _capabilities(model: Model) -> list[str]:
    if model.task is not GENERATE:
        return [model.task.capability] if model.task and model.task.capability else []
    abilities = {
        "completion": True,
        "tools": model.chats,
        "insert": any(file.info.infills for file in model.files),
        "vision": any(file.sees_images for file in model.files),
        "thinking": can_think(model.template, model.name, model.main_file.path.name),
    }
    return [name for name, able in abilities.items() if able]


def _definition(model: Model) -> Definition:
    """It is its own base, since its files' paths are none of an app's business."""
    context = model.listed_context
    changed = model.changed_settings | ({"context": context} if context else {})
    parameters = {theirs: changed[ours] for theirs, ours in PARAMETERS.items() if ours in changed}
    replying = model.settings.replying
    return Definition(
        base=model.name,
        system=replying.system,
        template=replying.template,
        parameters=parameters,
        messages=[Turn(*turn.split(": ", 1)) for turn in replying.messages],
        license=model.main_file.info.license,
    )


def _parameters(definition: Definition) -> str:
    return "\n".join(
        f"{name:30} {msgspec.json.encode(value).decode()}"
        for name, given in definition.parameters.items()
        for value in (given if name == "stop" else [given])
    )


def _model_info(model: Model) -> Json:
    info, family = model.main_file.info, _family(model)
    facts = {
        "general.architecture": family,
        "general.parameter_count": info.parameters,
        # Apps fill this much, so it is what a request may use and not what the model was made for.
        f"{family}.context_length": model.listed_context,
        f"{family}.embedding_length": info.dimensions,
    }
    return {name: value for name, value in facts.items() if value}


@route("/", http_method=["GET", "HEAD"])
async def greeting() -> str:
    return "Ollama is running"  # Apps look for these very words.


@route("/api/version", http_method=["GET", "HEAD"])
async def version() -> Json:
    return {"version": _VERSION}


@route("/api/tags", http_method=["GET", "HEAD"])
async def tags(request: HttpRequest) -> Json:
    models = [
        {
            **_identity(name, model),
            "modified_at": moment(model.added),
            "size": sum(file.size for file in model.files),
            "capabilities": _capabilities(model),
        }
        for name, model in request.services.library.usable_names()
        if model.role == "chat"  # Apps offer all of these for chat, and Ollama has no audio routes.
    ]
    return {"models": models}


@post("/api/show", status_code=200)
async def show(request: HttpRequest) -> Json:
    reference = parse_reference((await request.decode(ModelBody)).wanted)
    model = request.services.library.resolve(reference.model)
    if reference.adapter is not None:
        model.adapter(reference.adapter)
    capabilities, definition = _capabilities(model), _definition(model)
    # Continue sends `suffix` only if it finds Go's name for it in the template.
    mark = "{# .Suffix #}" if "insert" in capabilities else ""
    return {
        "details": _details(model),
        "model_info": _model_info(model),
        "capabilities": capabilities,
        "modelfile": modelfile.write(definition),
        "parameters": _parameters(definition),
        "template": model.template + mark,
        "system": definition.system,
        "messages": definition.messages,
        "license": definition.license,
        "modified_at": moment(model.added),
    }


@get("/api/ps")
async def running(request: HttpRequest) -> Json:
    services, models = request.services, {}
    for it in sorted(services.status.loaded(), key=lambda it: it.state != "ready"):
        model = services.library.models.get(it.name)
        is_running = it.state in ("loading", "ready")
        if model and model.role == "chat" and is_running and it.name not in models:
            left = _FOREVER if it.unloads_in is None else min(it.unloads_in, _FOREVER)
            models[it.name] = {
                **_identity(it.name, model),
                "size": it.memory,
                # Ollama knows of no accelerator but a GPU.
                "size_vram": it.memory if spec_of(it.engine).device == "npu" else 0,
                "context_length": it.context,
                "expires_at": moment(time.time() + left),
            }
    return {"models": list(models.values())}
