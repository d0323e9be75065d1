"""What /api/chat and /api/generate share: their options, and loading or unloading a model."""

from typing import Annotated, Any

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.encoder import LineEncoder
from appliance.api.ollama.wire import NDJSON, ModelBody, line
from appliance.api.options import (
    Alternatives,
    filled_in,
    image,
    keep_alive_seconds,
    sampling_overrides,
    stop_strings,
    tokens_to_keep,
)
from appliance.api.replies import reply_to
from appliance.core.errors import InvalidRequestError
from appliance.core.request import Image, Prompt, Request
from appliance.models.names import parse_reference
from appliance.serving.queries import Preload

Count = Annotated[int, Meta(le=2**63 - 1)]


class Options(Struct):
    """The fields of `Sampling` are read too. The rest are hints, `num_ctx` above all."""

    num_predict: Count = -1
    num_keep: Count = 0
    stop: str | list[str] = []


class GenerationBody(ModelBody, kw_only=True):
    stream: bool = True
    system: str = ""
    format: str | dict[str, Any] = ""
    think: bool | str = ""
    options: dict[str, Any] = {}
    keep_alive: str | float | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @property
    def schema(self) -> dict[str, Any] | None:
        wanted = self.format.strip().lower() if isinstance(self.format, str) else self.format
        if wanted in ("json", {}):
            return {"type": "object"}
        if isinstance(wanted, dict):
            return wanted
        if wanted:
            raise InvalidRequestError(
                '`format` has to be "json", or a JSON schema as an object.', param="format"
            )
        return None

    def request(self, prompt: Prompt) -> Request:
        given = filled_in(self.options)
        options = convert(given, Options, "options")
        return Request(
            model=self.wanted,
            prompts=[prompt],
            sampling=sampling_overrides(given, "options"),
            max_tokens=options.num_predict if options.num_predict > 0 else None,
            stop=stop_strings(options.stop, "options.stop"),
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            schema=self.schema,
            n_keep=tokens_to_keep(options.num_keep),
            keep_alive=keep_alive_seconds(self.keep_alive),
        )


def images(texts: list[str], field: str) -> list[Image]:
    return [image(text, f"{field}[{index}]") for index, text in enumerate(texts)]


async def answer(
    http: HttpRequest, body: GenerationBody, prompt: Prompt | None, encoding: type[LineEncoder]
) -> ASGIApp:
    encoder = encoding(body.wanted, http.stats)
    if prompt is not None:
        return await reply_to(http, body.request(prompt), encoder, stream=body.stream)
    keep_alive = keep_alive_seconds(body.keep_alive)
    await keep_loaded(http, body.wanted, keep_alive)
    last = encoder.last("unload" if keep_alive == 0 else "load", [])
    return ASGIResponse(body=line(last), media_type=NDJSON if body.stream else "application/json")


async def keep_loaded(http: HttpRequest, name: str, seconds: float | None) -> None:
    """What a request with nothing to work on asks for. A pinned model stays, without complaint."""
    model = http.services.library.resolve(parse_reference(name).model)
    http.stats.model = model.name
    if seconds != 0:
        async with http.tracked():
            work = Preload(model.name, http.stats, keep_alive=seconds)
            await http.services.inference.answer(work)
    elif not model.settings.residency.pinned:
        await http.services.workers.unload(model.name)
