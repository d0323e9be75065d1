"""/completion and /infill."""

import asyncio
from typing import Annotated, Any

import msgspec
from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.http_request import HttpRequest
from appliance.api.llama_server.encoder import ContentEncoder
from appliance.api.openai.completions import CompletionBody
from appliance.api.options import Alternatives, refuse_fields, tokens_to_keep
from appliance.api.replies import reply_to
from appliance.core.request import Infill, Prompt, TokenId

_REFUSED = {
    "grammar": "Send a JSON schema in `json_schema`.",
    "lora": "Name the adapter in `model`, as MODEL+ADAPTER.",
    "return_tokens": "Send the reply to /tokenize.",
    "post_sampling_probs": "Leave it out, and `n_probs` gives log-probabilities.",
}


class OwnFields(Struct):
    """Those that differ from /v1/completions'. The rest are read as they are there."""

    # -1 and -2 mean no limit.
    n_predict: Annotated[int, Meta(ge=-2, le=2**63 - 1)] = -1
    n_cmpl: Annotated[int, Meta(ge=1)] | None = None
    n_probs: Alternatives = 0
    json_schema: dict[str, Any] | None = None
    # False bans a token.
    logit_bias: list[tuple[TokenId, bool | float]] | dict[str, Any] = {}

    def as_openai(self) -> dict[str, object]:
        biases: object = self.logit_bias
        if isinstance(self.logit_bias, list):
            biases = {token: -100 if bias is False else bias for token, bias in self.logit_bias}
        fields = {
            "max_tokens": self.n_predict if self.n_predict >= 0 else None,
            "n": self.n_cmpl,
            "logit_bias": biases,
            "response_format": None if self.json_schema is None else {"schema": self.json_schema},
        }
        return {name: value for name, value in fields.items() if value is not None}


class InfillBody(Struct):
    """`input_extra` is a hint, and is ignored: a board would read those files for minutes."""

    input_prefix: str
    input_suffix: str
    # The start of the line that is being typed.
    prompt: str = ""


async def _complete(
    http: HttpRequest, document: dict[str, Any], prompt: Prompt | None = None
) -> ASGIApp:
    refuse_fields(document, _REFUSED)
    own = convert(document, OwnFields)
    document = {name: it for name, it in document.items() if name not in own.__struct_fields__}
    body = convert(document | own.as_openai(), CompletionBody)
    prompts = [prompt] if prompt else await asyncio.to_thread(body.prompts)
    core = body.request(document, prompts, own.n_probs or None)
    core = msgspec.structs.replace(core, n_keep=tokens_to_keep(body.n_keep))
    return await reply_to(http, core, ContentEncoder(core, http.stats), stream=body.stream)


@post("/completion", status_code=200)
async def completion(request: HttpRequest) -> ASGIApp:
    return await _complete(request, await request.document())


@post("/infill", status_code=200)
async def infill(request: HttpRequest) -> ASGIApp:
    document = await request.document()
    body = convert(document, InfillBody)
    gap = Infill(body.input_prefix + body.prompt, body.input_suffix)
    return await _complete(request, document | {"prompt": body.prompt}, gap)
