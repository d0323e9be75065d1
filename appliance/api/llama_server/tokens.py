"""/tokenize, /detokenize and /apply-template."""

from litestar import post
from msgspec import Struct

from appliance.api.content import required
from appliance.api.http_request import HttpRequest
from appliance.api.openai.chat import read_chat
from appliance.core.errors import UnsupportedError
from appliance.core.request import TokenId
from appliance.models.names import DEFAULT
from appliance.serving.queries import Detokenizing, Tokenizing


class TokenizeBody(Struct):
    model: str = DEFAULT
    content: str | None = None
    prompt: str | None = None  # vLLM's name for `content`.
    add_special: bool = False
    with_pieces: bool = False


class DetokenizeBody(Struct):
    tokens: list[TokenId]
    model: str = DEFAULT


@post("/tokenize", status_code=200)
async def tokenize(request: HttpRequest) -> dict[str, object]:
    body = await request.decode(TokenizeBody)
    text = required(body.prompt if body.content is None else body.content, "content")
    work = Tokenizing(body.model, request.stats, text, add_special=body.add_special)
    result = await request.answer(work)
    pairs = zip(result.tokens, result.pieces, strict=True)
    described = ({"id": token, "piece": _text_or_bytes(piece)} for token, piece in pairs)
    tokens = list(described) if body.with_pieces else result.tokens
    return {"tokens": tokens, "count": len(tokens)}


@post("/detokenize", status_code=200)
async def detokenize(request: HttpRequest) -> dict[str, str]:
    body = await request.decode(DetokenizeBody)
    return {"content": await request.answer(Detokenizing(body.model, request.stats, body.tokens))}


@post("/apply-template", status_code=200)
async def apply_template(request: HttpRequest) -> dict[str, str]:
    document = await request.document()
    if document.get("add_generation_prompt") is False:
        raise UnsupportedError(
            "Rockling's prompts always begin the reply. Leave `add_generation_prompt` out.",
            param="add_generation_prompt",
        )
    _, core = await read_chat(document)
    async with request.tracked():
        return {"prompt": await request.services.inference.prompt_text(core, request.stats)}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
