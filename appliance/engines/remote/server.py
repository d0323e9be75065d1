"""HTTP with one server: its key, its silences, and its failures in Rockling's terms."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import httpx
import msgspec

from appliance.core import errors
from appliance.core.http_client import direct_client
from appliance.core.units import MB, format_size

Shape = TypeVar("Shape")

_CONNECT_SECONDS = 3
# A long prompt and a machine that has gone to sleep are equally silent. So a quiet server is asked
# for a sign of life, and is given up only when that stays away too.
_QUIET_SECONDS = 4
_PATIENCE_SECONDS = 15
_LONGEST_REFUSAL = 100_000

# OpenAI's code, llama-server's type and vLLM's words.
_TOO_LONG = re.compile(r"context_length_exceeded|exceed_context_size|maximum (context|model) len")
_SAME_MEANING = {
    kind.code: kind for kind in (errors.BadReplyError, errors.LoopError, errors.UnsupportedError)
}
_BY_STATUS: dict[int, type[errors.RocklingError]] = {
    **dict.fromkeys((400, 422), errors.InvalidRequestError),
    **dict.fromkeys((404, 405, 501), errors.UnsupportedError),
    **dict.fromkeys((502, 503, 504), errors.UnreachableError),
    413: errors.TooLargeError,
    429: errors.BusyError,
    508: errors.LoopError,
}


class _ErrorDetail(msgspec.Struct):
    message: str | None = None
    type: str | None = None
    # llama-server and vLLM repeat the status here.
    code: str | int | None = None


class _Body(_ErrorDetail):
    error: _ErrorDetail | str | None = None
    detail: object = None

    def complaint(self) -> _ErrorDetail:
        if isinstance(self.error, _ErrorDetail):
            return self.error
        return _ErrorDetail(
            self.error or self.message or str(self.detail or ""), self.type, self.code
        )


class RemoteServer:
    def __init__(self, url: str, key: str) -> None:
        self.url = url
        self.root = url.removesuffix("/v1")  # Where the routes that are not OpenAI's start.
        self._key = key
        self._http = direct_client(
            httpx.AsyncClient,
            url,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def ask(
        self, url: str, body: object, shape: type[Shape], via: str = "", limit: int = 8 * MB
    ) -> Shape:
        answer = bytearray()
        await self.exchange(url, body, via, answer.extend, limit)
        return self.decode(answer, shape)

    async def exchange(
        self, url: str, body: object, via: str, on_data: Callable[[bytes], None], limit: int
    ) -> None:
        """POST `body`, or GET without one. Cancelling hangs up, which stops the server's work."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS) as deadline:
                polling = asyncio.create_task(self._poll_health(deadline))
                try:
                    await self._exchange(self._request(url, body, via), deadline, on_data, limit)
                finally:
                    polling.cancel()
        except TimeoutError:
            raise self.unreachable(f"gave no sign of life for {_PATIENCE_SECONDS} s") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            if "SSL" in str(error):
                raise errors.RemoteError(
                    f"There is no secure connection to {self.url}: {error}. Check that it speaks "
                    "HTTPS; name a private authority's certificate in SSL_CERT_FILE.",
                    param="url",
                ) from None
            raise self.unreachable("does not answer") from None
        except httpx.RequestError:
            raise self.unreachable("broke off") from None

    def decode(self, data: bytes | bytearray, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise self.bad_response("sent something that is not OpenAI's format") from None

    def refusal(self, status: int | None, body: bytes) -> errors.RocklingError:
        """Its error as one of Rockling's, which says whose fault it is.

        An error inside a stream has no `status`.
        """
        url, key, complaint = self.url, self._key, _ErrorDetail()
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            complaint = msgspec.json.decode(body, type=_Body).complaint()
        status = status or (complaint.code if isinstance(complaint.code, int) else 500)
        if status == 401:  # Its own words may quote a part of the key.
            wrong = "does not accept the key" if key else "wants a key"
            return errors.RemoteError(
                f"The server at {url} {wrong}. Connect it again with --key, under the same name.",
                param="key",
            )
        words = complaint.message or ""
        words = " ".join((words.replace(key, "[key]") if key else words).split())[:600]
        kind = _kind(status, complaint)
        stop = "" if words.endswith((".", "!", "?", "=N")) else "."  # Other sentences may follow.
        said = f"says: {errors.relayed(words + stop)}"
        bare = f"answered with status {status}. Check the address."
        message = f"The server at {url} {said if words else bare}"
        is_overflow = kind is errors.ContextLengthError
        return errors.remote_overflow(message) if is_overflow else kind(message)

    def bad_response(self, what: str) -> errors.RemoteError:
        return errors.RemoteError(
            f"The server at {self.url} {what}. Check the address, and that server's log.",
            param="url",
        )

    def unreachable(self, what: str) -> errors.UnreachableError:
        return errors.UnreachableError(
            f"The server at {self.url} {what}. Check that it is awake and listens on that address.",
            param="url",
        )

    def _request(self, url: str, body: object, via: str) -> httpx.Request:
        headers = {"Authorization": self._key and f"Bearer {self._key}", "Via": via}
        headers = {name: value for name, value in headers.items() if value}
        if body is None:
            return self._http.build_request("GET", url, headers=headers)
        headers["Content-Type"] = "application/json"
        content = msgspec.json.encode(body)
        return self._http.build_request("POST", url, headers=headers, content=content)

    async def _exchange(
        self,
        request: httpx.Request,
        deadline: asyncio.Timeout,
        on_data: Callable[[bytes], None],
        limit: int,
    ) -> None:
        response, complaint = await self._http.send(request, stream=True), b""
        try:
            async for chunk in response.aiter_raw():
                _extend(deadline)
                if response.num_bytes_downloaded > limit:
                    raise self.bad_response(f"sent over {format_size(limit)} in one answer")
                if response.is_success:
                    on_data(chunk)
                elif len(complaint := complaint + chunk) > _LONGEST_REFUSAL:
                    break
        finally:
            await response.aclose()
        if not response.is_success:
            raise self.refusal(response.status_code, complaint)

    async def _poll_health(self, deadline: asyncio.Timeout) -> None:
        """Any status will do, so the route need not exist."""
        url = httpx.URL(self.url).join("/health")
        while True:
            before = deadline.when()
            await asyncio.sleep(_QUIET_SECONDS)
            if deadline.when() == before:
                with suppress(httpx.RequestError):
                    async with self._http.stream("GET", url):
                        _extend(deadline)


def _extend(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(asyncio.get_running_loop().time() + _PATIENCE_SECONDS)


def _kind(status: int, complaint: _ErrorDetail) -> type[errors.RocklingError]:
    signs = f"{complaint.code} {complaint.type} {complaint.message}".lower()
    if _TOO_LONG.search(signs):
        return errors.ContextLengthError
    if status == 404 and re.search(r"\bmodel(_not_found)?\b", signs):  # And not just the route.
        return errors.RemoteError
    return _SAME_MEANING.get(str(complaint.code)) or _BY_STATUS.get(status, errors.RemoteError)
