"""Embedding and reranking on a server. Each gives the tokens used, and then its results."""

import math
import struct

from msgspec import Struct

from appliance.core.units import MB
from appliance.engines.remote.chunks import WireUsage, bounded
from appliance.engines.remote.server import RemoteServer

# The most inputs that a request may have, with long vectors written out in digits.
_LARGEST_ANSWER = 256 * MB


class _Response(Struct, kw_only=True):
    usage: WireUsage | None = None

    @property
    def tokens(self) -> int:
        return bounded(self.usage.prompt_tokens or self.usage.total_tokens) if self.usage else 0


class _Embedding(Struct):
    embedding: bytes | list[float]
    index: int = 0


class _Embeddings(_Response):
    data: list[_Embedding]


class _Score(Struct):
    index: int
    relevance_score: float


class _Scores(_Response):
    results: list[_Score]


async def embed(
    server: RemoteServer,
    model: str,
    texts: list[str],
    via: str = "",
    *,
    truncate: bool = True,
    dimensions: int | None = None,
) -> tuple[int, list[bytes]]:
    body: dict[str, object] = {"model": model, "input": texts, "encoding_format": "base64"}
    if dimensions:
        body["dimensions"] = dimensions
    if not truncate:
        body["truncate"] = False
    answer = await server.ask(f"{server.url}/embeddings", body, _Embeddings, via, _LARGEST_ANSWER)
    if len(answer.data) != len(texts):
        raise server.bad_response(f"sent {len(answer.data)} vectors for {len(texts)} texts")
    items = sorted(answer.data, key=lambda item: item.index)
    return answer.tokens, [_unit_vector(server, item.embedding, dimensions) for item in items]


def _unit_vector(server: RemoteServer, given: bytes | list[float], dimensions: int | None) -> bytes:
    """Some servers ignore `dimensions`, and some do not normalise."""
    values = (
        struct.unpack_from(f"<{len(given) // 4}f", given) if isinstance(given, bytes) else given
    )
    values = values[:dimensions]
    if not 0 < (length := math.hypot(*values)) < math.inf:
        raise server.bad_response("sent a vector that is empty or not finite")
    return struct.pack(f"<{len(values)}f", *(value / length for value in values))


async def rerank(
    server: RemoteServer, model: str, query: str, documents: list[str], via: str = ""
) -> tuple[int, list[float]]:
    body = {"model": model, "query": query, "documents": documents, "top_n": len(documents)}
    answer = await server.ask(f"{server.url}/rerank", body, _Scores, via, _LARGEST_ANSWER)
    results = sorted(answer.results, key=lambda result: result.index)
    if [result.index for result in results] != [*range(len(documents))]:
        raise server.bad_response("did not score each document once")
    scores = [result.relevance_score for result in results]
    if not all(0 <= score <= 1 for score in scores):  # llama-server gives logits.
        scores = [(1 + math.tanh(score / 2)) / 2 for score in scores]
    return answer.tokens, scores
