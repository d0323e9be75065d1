"""/api/embed, and the older /api/embeddings."""

import asyncio
from typing import Annotated

import msgspec
from litestar import post
from msgspec import Meta

from appliance.api.encoding import Json, vector_json
from appliance.api.http_request import HttpRequest
from appliance.api.ollama.generation import keep_loaded
from appliance.api.ollama.wire import ModelBody, nanoseconds
from appliance.api.options import keep_alive_seconds
from appliance.serving.queries import Embedding


class VectorBody(ModelBody, kw_only=True):
    truncate: bool = True
    dimensions: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    keep_alive: str | float | None = None


class EmbedBody(VectorBody, kw_only=True):
    input: str | list[str] = []


class LegacyEmbedBody(VectorBody, kw_only=True):
    prompt: str = ""


async def _vectors(
    http: HttpRequest, body: VectorBody, texts: str | list[str]
) -> list[msgspec.Raw]:
    keep_alive = keep_alive_seconds(body.keep_alive)
    if not texts:
        await keep_loaded(http, body.wanted, keep_alive)
        return []
    work = Embedding(
        model=body.wanted,
        stats=http.stats,
        texts=[texts] if isinstance(texts, str) else texts,
        truncate=body.truncate,
        dimensions=body.dimensions or None,
        keep_alive=keep_alive,
    )
    vectors = await http.answer(work)
    return await asyncio.to_thread(lambda: [vector_json(vector) for vector in vectors])


@post("/api/embed", status_code=200)
async def embed(request: HttpRequest) -> Json:
    body, stats = await request.decode(EmbedBody), request.stats
    vectors = await _vectors(request, body, body.input)
    return {
        "model": body.wanted,
        "embeddings": vectors,
        "total_duration": nanoseconds(stats.age),
        "load_duration": nanoseconds(stats.started or 0),
        "prompt_eval_count": stats.usage.prompt_tokens,
    }


@post("/api/embeddings", status_code=200)
async def embeddings(request: HttpRequest) -> Json:
    body = await request.decode(LegacyEmbedBody)
    vectors = await _vectors(request, body, body.prompt)
    return {"embedding": vectors[0] if vectors else []}
