"""A server's tokenizer. OpenAI has no such routes, but Rockling, llama-server and vLLM do."""

from msgspec import Struct

from appliance.core.units import MB
from appliance.engines.protocol import Detokenize, Detokenized, Tokenize, Tokenized
from appliance.engines.remote.server import RemoteServer

_MAX_BYTES = 64 * MB


class _Described(Struct):
    id: int
    piece: str | list[int]


class _Tokens(Struct):
    tokens: list[int | _Described]
    token_strs: list[str] | None = None


class _Text(Struct):
    content: str = ""
    prompt: str = ""


async def tokenize(server: RemoteServer, model: str, command: Tokenize, via: str) -> Tokenized:
    text, special = command.text, command.add_special
    body = {"model": model, "content": text, "add_special": special, "with_pieces": True}
    for_vllm = {"prompt": text, "add_special_tokens": special, "return_token_strs": True}
    answer = await server.ask(f"{server.root}/tokenize", body | for_vllm, _Tokens, via, _MAX_BYTES)
    spellings = iter(answer.token_strs or [])
    tokens = [
        _Described(token, next(spellings, "")) if isinstance(token, int) else token
        for token in answer.tokens
    ]
    pieces = [
        it.piece.encode() if isinstance(it.piece, str) else bytes(byte % 256 for byte in it.piece)
        for it in tokens
    ]
    return Tokenized(command.job, [token.id for token in tokens], pieces)


async def detokenize(
    server: RemoteServer, model: str, command: Detokenize, via: str
) -> Detokenized:
    body = {"model": model, "tokens": command.tokens}
    answer = await server.ask(f"{server.root}/detokenize", body, _Text, via, _MAX_BYTES)
    return Detokenized(command.job, answer.content or answer.prompt)
