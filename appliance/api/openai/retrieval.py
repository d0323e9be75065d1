"""/v1/embeddings, and /v1/rerank in the shape that Cohere, Jina and llama-server share."""

import asyncio
import base64
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, post
from msgspec import Meta, Struct

from appliance.api.bodies import convert
from appliance.api.encoding import Json, vector_json
from appliance.api.http_request import HttpRequest
from appliance.api.options import keep_alive_seconds
from appliance.core.errors import UnsupportedError
from appliance.serving.queries import Embedding, Reranking

Count = Annotated[int, Meta(ge=1, lt=2**31)]


class EmbeddingsBody(Struct):
    model: str
    input: str | list[Any]
    encoding_format: Literal["", "float", "base64"] = "float"
    dimensions: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    truncate: bool = True
    keep_alive: str | float | None = None


class Document(Struct):
    text: str


class RerankBody(Struct):
    model: str
    query: str
    documents: list[str | Document]
    top_n: Count | None = None
    return_documents: bool = False
    keep_alive: str | float | None = None

    def texts(self) -> list[str]:
        return [item if isinstance(item, str) else item.text for item in self.documents]


@post(["/v1/embeddings", "/embeddings"], status_code=200)
async def embeddings(request: HttpRequest) -> Response[bytes]:
    body = await request.decode(EmbeddingsBody)
    work = Embedding(
        model=body.model,
        stats=request.stats,
        texts=_texts(body.input),
        truncate=body.truncate,
        dimensions=body.dimensions or None,
        keep_alive=keep_alive_seconds(body.keep_alive),
    )
    vectors = await request.answer(work)
    # Millions of numbers take a while to write out.
    data = await asyncio.to_thread(
        lambda: [_entry(*numbered, body.encoding_format) for numbered in enumerate(vectors)]
    )
    reply = {"object": "list", "data": data, "model": body.model, "usage": _usage(request)}
    return Response(msgspec.json.encode(reply), media_type="application/json")


@post(["/v1/rerank", "/v1/reranking", "/rerank", "/reranking"], status_code=200)
async def rerank(request: HttpRequest) -> Json:
    body = await request.decode(RerankBody)
    texts = await asyncio.to_thread(body.texts)
    keep_alive = keep_alive_seconds(body.keep_alive)
    work = Reranking(body.model, request.stats, body.query, texts, keep_alive=keep_alive)
    scores = await request.answer(work)
    results = [
        {"index": index, "relevance_score": score}
        | ({"document": Document(texts[index])} if body.return_documents else {})
        for index, score in sorted(enumerate(scores), key=lambda pair: -pair[1])[: body.top_n]
    ]
    return {"object": "list", "results": results, "model": body.model, "usage": _usage(request)}


def _texts(given: str | list[Any]) -> list[str]:
    if isinstance(given, str):
        return [given]
    if given and isinstance(given[0], int | list):
        raise UnsupportedError(
            "`input` holds token ids, which belong to another model's vocabulary. Send text; "
            "in LangChain, set check_embedding_ctx_length=False.",
            param="input",
        )
    return convert(given, list[str], "input")


def _entry(index: int, vector: bytes, encoding: str) -> msgspec.Raw:
    embedding = base64.b64encode(vector).decode() if encoding == "base64" else vector_json(vector)
    entry = {"object": "embedding", "index": index, "embedding": embedding}
    return msgspec.Raw(msgspec.json.encode(entry))


def _usage(request: HttpRequest) -> Json:
    return dict.fromkeys(("prompt_tokens", "total_tokens"), request.stats.usage.prompt_tokens)
