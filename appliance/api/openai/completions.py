"""/v1/completions."""

import asyncio
from collections import Counter
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta

from appliance.api.bodies import convert
from appliance.api.encoding import Json
from appliance.api.http_request import HttpRequest
from appliance.api.openai.common import ChoicesBody, ChoicesEncoder, text_among
from appliance.api.openai.fields import OTHER_CONSTRAINTS
from appliance.api.options import Alternatives, refuse_fields, tokens_to_keep
from appliance.api.replies import reply_to
from appliance.core.errors import InvalidRequestError
from appliance.core.events import Event, Token
from appliance.core.request import Infill, Prompt, Request, TokenId


class CompletionBody(ChoicesBody, kw_only=True):
    prompt: str | list[Any]
    echo: bool = False
    logprobs: bool | Alternatives = False
    suffix: str = ""
    n_keep: Annotated[int, Meta(ge=-1, le=2**21)] = 0

    def prompts(self) -> list[Prompt]:
        prompts = _prompts(self.prompt)
        return [_infill(prompt, self.suffix) for prompt in prompts] if self.suffix else prompts


class CompletionEncoder(ChoicesEncoder):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, request_id: str, request: Request, body: ChoicesBody) -> None:
        super().__init__(request_id, request, body)
        self._offsets: Counter[int] = Counter()

    def content(self, events: list[Event], *, streamed: bool) -> Json:
        text = text_among(events)
        if self.request.logprobs is None or (streamed and not text.tokens):
            return {"text": text.text}
        offsets = []
        for token in text.tokens:
            offsets.append(self._offsets[text.choice])
            self._offsets[text.choice] += _characters_begun(token.piece)
        logprobs = {
            "tokens": [_spelling(token.piece) for token in text.tokens],
            "token_logprobs": [token.logprob for token in text.tokens],
            "top_logprobs": [_alternatives(token) for token in text.tokens],
            "text_offset": offsets,
        }
        return {"text": text.text, "logprobs": logprobs}


def _characters_begun(piece: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in piece)


def _spelling(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:  # OpenAI's way to write part of a character.
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _alternatives(token: Token) -> dict[str, float] | None:
    if token.logprob is None:
        return None
    scores = (*token.alternatives, (token.piece, token.logprob))
    return {_spelling(piece): logprob for piece, logprob in scores}


def _prompts(prompt: str | list[Any]) -> list[Prompt]:
    if isinstance(prompt, str):
        return [prompt]
    if not prompt:
        raise InvalidRequestError("`prompt` is an empty list. Send at least one.", param="prompt")
    if isinstance(prompt[0], int):
        return [convert(prompt, list[TokenId], "prompt")]
    return list(convert(prompt, list[str | list[TokenId]], "prompt"))


def _infill(prompt: Prompt, suffix: str) -> Infill:
    if not isinstance(prompt, str):
        raise InvalidRequestError("With `suffix`, send `prompt` as text.", param="prompt")
    return Infill(prompt, suffix)


@post(["/v1/completions", "/completions"], status_code=200)
async def completions(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    refuse_fields(document, OTHER_CONSTRAINTS)
    body = convert(document, CompletionBody)
    prompts = await asyncio.to_thread(body.prompts)
    logprobs = None if body.logprobs is False else int(body.logprobs)
    core = body.request(document, prompts, logprobs)
    core = msgspec.structs.replace(core, echo=body.echo, n_keep=tokens_to_keep(body.n_keep))
    encoder = CompletionEncoder(request.stats.id, core, body)
    return await reply_to(request, core, encoder, stream=body.stream)
