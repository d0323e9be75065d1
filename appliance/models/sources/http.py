"""GET requests to a source: their retries, and all that can go wrong in the owner's words."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx
import msgspec

from appliance.core.errors import ModelNotFoundError, RocklingError, SourceError
from appliance.core.units import MB, format_duration, format_size
from appliance.models.sources import urls

T = TypeVar("T")

_MOST_REDIRECTS = 10
_LARGEST_DOCUMENT = 16 * MB
_CHECK_NETWORK = "Check the network, the address and any proxy, then try again."


class RetryPolicy(msgspec.Struct, frozen=True):
    """All in seconds."""

    connect: float
    # How long a connection may stay silent.
    stall: float
    # The wait before each retry.
    delays: tuple[float, ...]
    # No retry starts later than this after the last progress.
    patience: float


# Somebody is waiting to hear whether the model exists.
INTERACTIVE = RetryPolicy(connect=6, stall=15, delays=(0.5, 1, 2), patience=10)
# Nobody is watching, and the router may be restarting.
BACKGROUND = RetryPolicy(connect=15, stall=30, delays=(1, 2, 4, 8, 15, *[30] * 28), patience=900)


class TransientError(Exception):
    """A failure that may go away by itself. Its text is a sentence without the full stop."""

    def __init__(self, cause: str, remedy: str = "Try again later.", wait: float = 0) -> None:
        super().__init__(cause)
        self.remedy = remedy
        self.wait = wait


class Retrier:
    """The one way in which listings and files are tried again."""

    def __init__(self, policy: RetryPolicy, on_retry: Callable[[str], None] | None = None) -> None:
        self.policy = policy
        self._on_retry = on_retry
        self.reset()

    def reset(self) -> None:
        """Forgive the failures so far, because the work has moved on."""
        self._failures = 0
        self._deadline = time.monotonic() + self.policy.patience

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except TransientError as error:
                delay = self._delay_after(error)
                if self._on_retry:
                    self._on_retry(f"{error}; trying again in {format_duration(delay)}.")
            await asyncio.sleep(delay)

    def _delay_after(self, error: TransientError) -> float:
        if self._failures < len(self.policy.delays):
            delay = max(self.policy.delays[self._failures], error.wait)
            if time.monotonic() + delay <= self._deadline:
                self._failures += 1
                return delay
        raise SourceError(f"{error}. {error.remedy}") from None


class AbsentError(ModelNotFoundError):
    def __init__(self, cause: str, aside: str = "") -> None:
        super().__init__(f"{cause}. Check the spelling.{aside}")
        self.cause = cause
        self.aside = aside


class MismatchError(SourceError):
    """A source does not deliver what it, or the catalogue, has listed."""


@contextmanager
def already_found() -> Iterator[None]:
    """Once a model has been found, whatever it lacks is no fault of the owner's spelling."""
    try:
        yield
    except AbsentError as error:
        raise MismatchError(
            f"{error.cause}. The source is incomplete or has changed: try again later, "
            f"or use another source.{error.aside}"
        ) from None


@asynccontextmanager
async def request(
    client: httpx.AsyncClient,
    url: str,
    subject: str,
    policy: RetryPolicy,
    headers: Mapping[str, str] | None = None,
) -> AsyncIterator[httpx.Response]:
    """A successful response with its body unread. `subject` is what errors call the thing."""
    timeout = httpx.Timeout(policy.stall, connect=policy.connect)
    hop = client.build_request("GET", url, headers=headers, timeout=timeout)
    try:
        # Redirects are followed here so that each hop passes the keyring by itself.
        for _ in range(_MOST_REDIRECTS):
            response = await client.send(hop, stream=True, follow_redirects=False)
            async with aclosing(response):
                if not response.next_request:
                    _check(response, subject)
                    yield response
                    return
            _checked_onward(hop.url, response.next_request.url)
            hop = response.next_request
    except (httpx.RequestError, httpx.InvalidURL, UnicodeError, ssl.SSLError) as error:
        raise _network_failure(error, _host(hop.url)) from None
    raise SourceError(f"{_host(hop.url)} redirects in circles for {subject}. Check the address.")


class Reader:
    """Reads the small things that describe a model, with retries."""

    def __init__(
        self, client: httpx.AsyncClient, policy: RetryPolicy, on_retry: Callable[[str], None] | None
    ) -> None:
        self._client = client
        self._policy = policy
        self._on_retry = on_retry

    async def peek(self, url: str, subject: str) -> httpx.Response:
        """The status and headers of a download, without its body."""

        async def attempt() -> httpx.Response:
            async with request(self._client, url, subject, self._policy) as response:
                return response

        return await self._retried(attempt)

    async def json(
        self, url: str, subject: str, shape: type[T], accept: str = "application/json"
    ) -> tuple[T, str | None]:
        """A document, and the address of its next page if there is one."""

        async def attempt() -> tuple[T, str | None]:
            headers, decoder = {"Accept": accept}, msgspec.json.Decoder(shape)
            async with request(self._client, url, subject, self._policy, headers) as response:
                return await _decode(response, subject, decoder.decode), _next_page(response)

        return await self._retried(attempt)

    async def content(self, url: str, subject: str) -> bytes:
        async def attempt() -> bytes:
            async with request(self._client, url, subject, self._policy) as response:
                return await _decode(response, subject, bytes)

        return await self._retried(attempt)

    async def _retried(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await Retrier(self._policy, self._on_retry).run(attempt)


def content_length(response: httpx.Response) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


async def _decode(response: httpx.Response, subject: str, decode: Callable[[bytearray], T]) -> T:
    body = bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > _LARGEST_DOCUMENT:
                raise ValueError(f"over {format_size(_LARGEST_DOCUMENT)}")
        return decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise SourceError(
            f"{_host(response.url)} sent something unreadable for {subject} ({error}). "
            "Check the address, and that no proxy or sign-in page is in the way."
        ) from None


def _next_page(response: httpx.Response) -> str | None:
    link = response.links.get("next", {}).get("url")
    return str(_checked_onward(response.url, response.url.join(link))) if link else None


def _host(url: httpx.URL) -> str:
    return url.netloc.decode()


def _checked_onward(here: httpx.URL, onward: httpx.URL) -> httpx.URL:
    if not urls.parse_url(str(onward)) or onward.scheme not in ("https", here.scheme):
        raise SourceError(
            f"{_host(here)} points to an address that is broken or not secure. "
            "Use another source for this model."
        )
    return onward


def _check(response: httpx.Response, subject: str) -> None:
    status, host = response.status_code, _host(response.url)
    if status == 429:
        wait = _requested_wait(response.headers)
        remedy = f"Try again in {format_duration(wait)}." if wait else "Try again later."
        raise TransientError(f"{host} is limiting requests (429)", remedy, wait)
    if status == 408 or status >= 500:
        wait = _requested_wait(response.headers)
        raise TransientError(f"{host} has a fault of its own ({status})", wait=wait)
    # The transfer answers a refused range by starting over.
    if status == 416 and "Range" in response.request.headers:
        return
    if status not in (200, 206):
        raise _refusal(response, subject)
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise SourceError(
            f"{host} insists on compressing {subject}. "
            "Download it some other way and use `rockling import`."
        )


def _refusal(response: httpx.Response, subject: str) -> RocklingError:
    status, host = response.status_code, _host(response.url)
    from_hub = urls.origin(response.url) == urls.origin(urls.hub_endpoint())
    if response.headers.get("X-Error-Code") == "GatedRepo":
        return SourceError(
            f"{subject} is gated. Accept the model's terms on its Hugging Face page, "
            "then start the daemon with HF_TOKEN set to a token of that account, or run "
            "`hf auth login` as the daemon's user."
        )
    if status in (404, 410):
        return AbsentError(f"{host} does not have {subject}")
    if status == 401 and from_hub:
        # The Hub does not tell strangers whether a repository is private or absent.
        return AbsentError(
            f"{host} does not have {subject}, or keeps it private",
            " For a private model, start the daemon with a valid HF_TOKEN.",
        )
    if status == 403 and from_hub:
        remedy = "Check that HF_TOKEN may read it, and that no proxy or mirror forbids it."
    elif status in (401, 403):
        remedy = (
            "If its address needs a password or has expired, pull again with a fresh one; "
            "or download it some other way and use `rockling import`."
        )
    else:
        remedy = "Check the address."
    return SourceError(f"{host} refused to send {subject} ({status}). {remedy}")


def _requested_wait(headers: httpx.Headers) -> float:
    """Seconds from Retry-After, in either of its forms, or from the Hub's RateLimit."""
    value = headers.get("Retry-After", "")
    if seconds := re.fullmatch(r"(\d{1,9})", value) or re.search(
        r"\bt=(\d{1,9})", headers.get("RateLimit", "")
    ):
        return int(seconds[1])
    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0


def _network_failure(error: Exception, host: str) -> Exception:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return SourceError(
            f"The certificate of {host} is not trusted. Check this machine's clock; "
            "for an authority of your own, set SSL_CERT_FILE."
        )
    if isinstance(error, httpx.InvalidURL | UnicodeError | httpx.UnsupportedProtocol):
        return SourceError(f"{host} pointed to a broken address. Use another source.")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return TransientError(f"Cannot reach {host} ({str(error) or 'no answer'})", _CHECK_NETWORK)
    if isinstance(error, httpx.TimeoutException):
        return TransientError(f"{host} stopped sending", _CHECK_NETWORK)
    return TransientError(f"The connection to {host} was cut", _CHECK_NETWORK)
