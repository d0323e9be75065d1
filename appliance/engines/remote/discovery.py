"""Finding out what a server has, and whether it is up. This runs in the daemon."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from appliance.core.errors import (
    BusyError,
    InvalidRequestError,
    RemoteError,
    RocklingError,
    UnreachableError,
    UnsupportedError,
)
from appliance.engines.protocol import Embed, Load, Remote, Rerank
from appliance.engines.remote import queries
from appliance.engines.remote.address import base_urls, clean_key
from appliance.engines.remote.server import RemoteServer

Size = Annotated[int, Meta(ge=0, lt=2**31)]
_Trial = Callable[[RemoteServer, Remote], Awaitable[Remote]]

_LISTING_SECONDS = 20
# A trial may have to wait for the server to load the model.
_TRIAL_SECONDS = 300
_MOST_NAMES_IN_AN_ERROR = 30


class _Meta(Struct):
    n_ctx: Size | None = None


class _Architecture(Struct):
    input_modalities: list[str] | None = None


class _Entry(Struct):
    """Only `id` is OpenAI's. The rest is what Rockling, vLLM and llama-server add."""

    id: str
    kind: str | None = None
    max_model_len: Size | None = None
    meta: _Meta | None = None
    architecture: _Architecture | str | None = None

    @property
    def sees_images(self) -> bool:
        """Where the server does not say, it gets the images and can refuse them."""
        known = isinstance(self.architecture, _Architecture) and self.architecture.input_modalities
        return not known or "image" in known


class _Listing(Struct):
    data: list[_Entry] | None  # Null is Ollama's way of having none.


async def discover(address: str, model: str, key: str) -> Remote:
    """`model` may be empty if the server has only one."""
    key, failures = clean_key(key), []
    for url in base_urls(address):
        async with aclosing(RemoteServer(url, key)) as server:
            try:
                entries = await _listing(server)
            except (RemoteError, UnsupportedError) as error:
                failures.append(error)
                continue
            entry = _choose(server, entries, model.strip())
            context = entry.max_model_len or (entry.meta.n_ctx if entry.meta else None)
            remote = Remote(url, entry.id, key, context=context or None)
            remote = await _with_kind(server, remote, entry.kind)
            return replace(remote, sees_images=remote.kind == "chat" and entry.sees_images)
    failure = min(failures, key=lambda error: error.param != "key")
    raise RemoteError(failure.message, param=failure.param or "url")


async def is_up(load: Load) -> bool:
    """A refusal counts, so that the next request hears it in place of the outage's message."""
    assert load.remote
    try:
        await ping(load.remote)
    except RocklingError as error:
        return not isinstance(error, UnreachableError)
    return True


async def ping(remote: Remote) -> None:
    """Raises if the server is out of reach or refuses the key. It computes nothing for this."""
    try:
        async with aclosing(RemoteServer(remote.url, remote.key)) as server:
            await _listing(server)
    except RocklingError as error:
        if isinstance(error, UnreachableError) or error.param == "key":
            raise


async def try_out(remote: Remote) -> None:
    """Raises unless the server does the least work of the model's kind."""
    trials: dict[str, _Trial] = {
        "completion": _completes,
        "embedding": _embeds,
        "reranking": _reranks,
    }
    async with aclosing(RemoteServer(remote.url, remote.key)) as server:
        await _in_time(trials.get(remote.kind, _chats), server, remote)


async def _listing(server: RemoteServer) -> list[_Entry]:
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            return (await server.ask(f"{server.url}/models", None, _Listing)).data or []
    except TimeoutError:
        raise server.unreachable("does not list its models") from None


def _choose(server: RemoteServer, entries: list[_Entry], wanted: str) -> _Entry:
    def plain(name: str) -> str:
        return name.lower().removesuffix(":latest")

    alike = [entry for entry in entries if not wanted or plain(entry.id) == plain(wanted)]
    matches = [entry for entry in alike if entry.id == wanted] or alike
    if matches and (wanted or len(matches) == 1):
        return matches[0]
    names = ", ".join(entry.id[:128] for entry in entries[:_MOST_NAMES_IN_AN_ERROR])
    more = ", ..." if len(entries) > _MOST_NAMES_IN_AN_ERROR else ""
    fault = "no model of that name" if wanted else "several models"
    has = f"{fault}. Name one of: {names}{more}" if entries else "no models. Load one there first"
    raise InvalidRequestError(f"The server at {server.url} has {has}.", param="model")


async def _with_kind(server: RemoteServer, remote: Remote, stated: str | None) -> Remote:
    """Most listings do not say what a model is for, and some need no key. A trial shows both."""
    if stated in ("chat", "completion", "reranking"):
        return msgspec.convert(msgspec.structs.asdict(remote) | {"kind": stated}, Remote)
    failures = []
    for trial in (_embeds,) if stated == "embedding" else (_chats, _embeds, _reranks):
        try:
            return await _in_time(trial, server, remote)
        except RocklingError as error:
            if isinstance(error, UnreachableError | BusyError) or error.param == "key":
                raise
            failures.append(error)
    raise RemoteError(
        f"{remote.model[:128]} does not chat, embed or rerank. {failures[0].message}", param="model"
    )


async def _in_time(trial: _Trial, server: RemoteServer, remote: Remote) -> Remote:
    try:
        async with asyncio.timeout(_TRIAL_SECONDS):
            return await trial(server, remote)
    except TimeoutError:
        raise server.unreachable(f"took over {_TRIAL_SECONDS} s for one word") from None


async def _chats(server: RemoteServer, remote: Remote) -> Remote:
    body = {"model": remote.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    await server.ask(f"{server.url}/chat/completions", body, dict[str, Any])
    return replace(remote, kind="chat")


async def _completes(server: RemoteServer, remote: Remote) -> Remote:
    body = {"model": remote.model, "prompt": "Hi", "max_tokens": 1}
    await server.ask(f"{server.url}/completions", body, dict[str, Any])
    return replace(remote, kind="completion")


async def _embeds(server: RemoteServer, remote: Remote) -> Remote:
    trial = Embed(0, ["Hi"], truncate=True, dimensions=None)
    _, embedded = await queries.embed(server, remote.model, trial, via="")
    return replace(remote, kind="embedding", dimensions=len(embedded.vectors[0]) // 4)


async def _reranks(server: RemoteServer, remote: Remote) -> Remote:
    await queries.rerank(server, remote.model, Rerank(0, "Hi", ["Hi"]), via="")
    return replace(remote, kind="reranking")
