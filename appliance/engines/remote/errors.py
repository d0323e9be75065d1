"""Another server's error as one of Rockling's, which says whose fault it is."""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from appliance.core.errors import (
    BadReplyError,
    BusyError,
    ContextLengthError,
    InvalidRequestError,
    LoopError,
    RemoteError,
    RocklingError,
    TooLargeError,
    UnreachableError,
    UnsupportedError,
)

# OpenAI's code, llama-server's type and vLLM's words.
_TOO_LONG = re.compile(r"context_length_exceeded|exceed_context_size|maximum (context|model) len")
_SAME_MEANING = {kind.code: kind for kind in (BadReplyError, LoopError, UnsupportedError)}
_BY_STATUS: dict[int, type[RocklingError]] = {
    **dict.fromkeys((400, 422), InvalidRequestError),
    **dict.fromkeys((404, 405, 501), UnsupportedError),
    **dict.fromkeys((502, 503, 504), UnreachableError),
    413: TooLargeError,
    429: BusyError,
    508: LoopError,
}


class _ErrorDetail(Struct):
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


def refusal(url: str, key: str, status: int | None, body: bytes) -> RocklingError:
    """An error inside a stream has no `status`."""
    complaint = _ErrorDetail()
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        complaint = msgspec.json.decode(body, type=_Body).complaint()
    status = status or (complaint.code if isinstance(complaint.code, int) else 500)
    if status == 401:  # Its own words may quote a part of the key.
        wrong = "does not accept the key" if key else "wants a key"
        return RemoteError(
            f"The server at {url} {wrong}. Connect it again with --key, under the same name.",
            param="key",
        )
    words = complaint.message or ""
    words = " ".join((words.replace(key, "[key]") if key else words).split())[:600]
    kind = _kind(status, complaint)
    said = f"says: {words}" if words else f"answered with status {status}. Check the address."
    message = f"The server at {url} {said}"
    return kind(message if message.endswith((".", "=N")) else f"{message}.")


def _kind(status: int, complaint: _ErrorDetail) -> type[RocklingError]:
    signs = f"{complaint.code} {complaint.type} {complaint.message}".lower()
    if _TOO_LONG.search(signs):
        return ContextLengthError
    if status == 404 and re.search(r"\bmodel(_not_found)?\b", signs):  # And not just the route.
        return RemoteError
    return _SAME_MEANING.get(str(complaint.code)) or _BY_STATUS.get(status, RemoteError)
