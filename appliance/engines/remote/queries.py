"""The jobs that a server answers in one piece.

OpenAI has no routes for a tokenizer, but Rockling, llama-server and vLLM do.
"""

import math
import struct

from msgspec import Struct

from appliance.core.units import MB
from appliance.engines import protocol
from appliance.engines.remote.chunks import WireUsage, bounded
from appliance.engines.remote.server import RemoteServer

# The most inputs that a request may have, with long vectors written out in digits.
_LARGEST_ANSWER = 256 * MB
_TOKENIZER_LIMIT = 64 * MB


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


class _Described(Struct):
    id: int
    piece: str | list[int]


class _Tokens(Struct):
    tokens: list[int | _Described]
    token_strs: list[str] | None = None


class _Text(Struct):
    content: str = ""
    prompt: str = ""


async def embed(
    server: RemoteServer, model: str, command: protocol.Embed, via: str
) -> tuple[protocol.Accepted, protocol.Embedded]:
    texts, dimensions = command.texts, command.dimensions
    body: dict[str, object] = {"model": model, "input": texts, "encoding_format": "base64"}
    if dimensions:
        body["dimensions"] = dimensions
    if not command.truncate:
        body["truncate"] = False
    answer = await server.ask(f"{server.url}/embeddings", body, _Embeddings, via, _LARGEST_ANSWER)
    if len(answer.data) != len(texts):
        raise server.bad_response(f"sent {len(answer.data)} vectors for {len(texts)} texts")
    items = sorted(answer.data, key=lambda item: item.index)
    vectors = [_unit_vector(server, item.embedding, dimensions) for item in items]
    return protocol.Accepted(command.job, answer.tokens), protocol.Embedded(command.job, vectors)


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
    server: RemoteServer, model: str, command: protocol.Rerank, via: str
) -> tuple[protocol.Accepted, protocol.Ranked]:
    query, documents = command.query, command.documents
    body = {"model": model, "query": query, "documents": documents, "top_n": len(documents)}
    answer = await server.ask(f"{server.url}/rerank", body, _Scores, via, _LARGEST_ANSWER)
    results = sorted(answer.results, key=lambda result: result.index)
    if [result.index for result in results] != [*range(len(documents))]:
        raise server.bad_response("did not score each document once")
    scores = [result.relevance_score for result in results]
    if not all(0 <= score <= 1 for score in scores):  # llama-server gives logits.
        scores = [(1 + math.tanh(score / 2)) / 2 for score in scores]
    return protocol.Accepted(command.job, answer.tokens), protocol.Ranked(command.job, scores)


async def tokenize(
    server: RemoteServer, model: str, command: protocol.Tokenize, via: str
) -> protocol.Tokenized:
    text, special = command.text, command.add_special
    body = {"model": model, "content": text, "add_special": special, "with_pieces": True}
    for_vllm = {"prompt": text, "add_special_tokens": special, "return_token_strs": True}
    answer = await server.ask(
        f"{server.root}/tokenize", body | for_vllm, _Tokens, via, _TOKENIZER_LIMIT
    )
    spellings = iter(answer.token_strs or [])
    tokens = [
        _Described(token, next(spellings, "")) if isinstance(token, int) else token
        for token in answer.tokens
    ]
    pieces = [
        it.piece.encode() if isinstance(it.piece, str) else bytes(byte % 256 for byte in it.piece)
        for it in tokens
    ]
    return protocol.Tokenized(command.job, [token.id for token in tokens], pieces)


async def detokenize(
    server: RemoteServer, model: str, command: protocol.Detokenize, via: str
) -> protocol.Detokenized:
    body = {"model": model, "tokens": command.tokens}
    answer = await server.ask(f"{server.root}/detokenize", body, _Text, via, _TOKENIZER_LIMIT)
    return protocol.Detokenized(command.job, answer.content or answer.prompt)
