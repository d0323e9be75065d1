"""The command line's connection to the daemon."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, overload
from urllib.parse import quote

import httpx
import msgspec

from appliance.access.token import read_token
from appliance.core.errors import Failure, InvalidRequestError, UnauthorizedError, UnavailableError
from appliance.core.home import DEFAULT_HOST, DEFAULT_PORT, Home, local_url, variable
from appliance.core.http_client import direct_client

Shape = TypeVar("Shape")


class _ErrorBody(msgspec.Struct):
    error: Failure


def daemon_url(home: Home) -> str:
    if url := variable("ROCKLING_URL"):
        url = url.rstrip("/").removesuffix("/v1")
        return url if "://" in url else f"http://{url}"
    host, port = variable("ROCKLING_HOST").strip("[]"), variable("ROCKLING_PORT")
    with suppress(OSError):
        if not (host or port) and (announced := home.lock.read_text()):
            return announced
    return local_url(host or DEFAULT_HOST, port or DEFAULT_PORT)


def segment(name: str) -> str:
    """`name` as the end of a route's path."""
    if not name.strip(" ./"):
        raise InvalidRequestError("The name is empty. See `rockling list`.")
    return quote(name.strip().rpartition("://")[2], safe="", errors="replace")


class Client:
    def __init__(self, timeout_seconds: float | None = None) -> None:
        self._home = Home.from_environment()
        self.url = daemon_url(self._home)
        timeout = httpx.Timeout(timeout_seconds, connect=5)
        self._http = direct_client(httpx.Client, self.url, timeout=timeout)
        with suppress(OSError):  # The daemon says so, if a route needs the token.
            if token := read_token(self._home.token):
                self._http.headers["Authorization"] = f"Bearer {token}"

    @overload
    def admin(self, method: str, path: str, *, body: object = None) -> None: ...
    @overload
    def admin(
        self, method: str, path: str, shape: type[Shape], *, body: object = None
    ) -> Shape: ...
    def admin(self, method: str, path: str, shape: Any = None, *, body: object = None) -> Any:
        return self.ask(method, f"/admin/api{path}", shape, body=body)

    def ask(self, method: str, path: str, shape: Any, *, body: object = None) -> Any:
        with self._exchange(method, path, None if body is None else _encode(body)) as response:
            return self._decode(response.read(), shape) if shape else None

    def upload(self, path: str, content: Iterable[bytes]) -> None:
        with self._exchange("PUT", f"/admin/api{path}", content):
            pass

    def complete(
        self, model: str, prompt: str | list[dict[str, str]], **options: object
    ) -> Generator[dict[str, Any]]:
        """The streamed chunks that continue a text, or answer a list of messages."""
        is_text = isinstance(prompt, str)
        path = "/v1/completions" if is_text else "/v1/chat/completions"
        body = {"model": model, "prompt" if is_text else "messages": prompt, "stream": True}
        with self._exchange("POST", path, _encode(body | options)) as response:
            pending = b""
            for chunk in response.iter_bytes():  # Not iter_lines, which also splits at U+2028.
                *events, pending = (pending + chunk).split(b"\n\n")
                for data in (event[6:] for event in events if event.startswith(b"data: {")):
                    if data.startswith(b'{"error"'):
                        raise self._decode(data, _ErrorBody).error.error()
                    yield self._decode(data, dict[str, Any])

    @contextmanager
    def _exchange(
        self, method: str, path: str, content: bytes | Iterable[bytes] | None
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, self.url + path, content=content) as response:
                if response.is_success:
                    yield response
                    return
                error = self._decode(response.read(), _ErrorBody).error.error()
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise InvalidRequestError(
                f"{self.url} is not an address. Check ROCKLING_URL and ROCKLING_PORT."
            ) from None
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise UnavailableError(
                f"No Rockling daemon answers at {self.url}. Start one with `rockling serve`, "
                "or set ROCKLING_URL to where yours runs."
            ) from None
        except httpx.ReadTimeout:
            raise UnavailableError(f"The daemon at {self.url} hangs. Restart it.") from None
        except httpx.TransportError:
            raise UnavailableError(
                f"The daemon at {self.url} went away. Start it again with `rockling serve`."
            ) from None
        if isinstance(error, UnauthorizedError):
            raise UnauthorizedError(
                f"The daemon at {self.url} wants its admin token, and {self._home.token} is "
                "unreadable or another's. Set ROCKLING_HOME to the daemon's, and run this as a "
                "user who may read it: with the package, root or a member of group rockling."
            )
        raise error

    def _decode(self, data: bytes, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.DecodeError:
            raise UnavailableError(
                f"What answers at {self.url} is not this Rockling; Ollama uses the same port. "
                "Start `rockling serve --port N`, and set ROCKLING_URL to it."
            ) from None


def _encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeError:
        raise InvalidRequestError("An argument is not valid UTF-8. Check the terminal.") from None
