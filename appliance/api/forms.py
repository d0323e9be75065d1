"""Reading a multipart form as it arrives, so that its file is held only once."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from appliance.api.http_request import HttpRequest
from appliance.core.errors import InvalidRequestError

_MOST_FIELDS = 512
_LONGEST_FIELD = 2**16
_PIECE = 2**18


@dataclass
class Form:
    # A list's name is without its brackets.
    fields: dict[str, list[bytearray]] = field(default_factory=lambda: defaultdict(list))
    # The pieces of the field `file`, if there is one.
    file: deque[bytearray] | None = None

    def texts(self, name: str) -> list[str]:
        """Those that are not blank."""
        values = (value.decode(errors="replace").strip() for value in self.fields[name])
        return list(filter(None, values))

    async def take_file(self) -> AsyncIterator[bytes]:
        while self.file:
            yield bytes(self.file.popleft())


async def read_form(http: HttpRequest) -> Form:
    kind, options = parse_options_header(http.headers.get("content-type", ""))
    if kind != "multipart/form-data" or not options.get("boundary"):
        raise _malformed("its Content-Type is another, or names no boundary")
    form, name, size = Form(), "", 0
    try:
        with PushMultipartParser(options["boundary"], max_segment_count=_MOST_FIELDS) as parser:
            async for chunk in http.bounded_chunks():
                size += len(chunk)
                for part in parser.parse(chunk) if chunk else ():
                    if isinstance(part, MultipartSegment):
                        _begin(form, name := (part.name or "").removesuffix("[]"))
                    elif part:
                        _extend(form, name, part)
    except MultipartError as error:
        raise _malformed(str(error)[:200]) from None
    http.stats.asks_for(next(iter(form.texts("model")), None))
    await http.keep_body(2 * size)  # Here, and in the worker.
    return form


def _begin(form: Form, name: str) -> None:
    if name != "file":
        form.fields[name].append(bytearray())
    elif form.file is None:
        form.file = deque()
    else:
        raise InvalidRequestError("The form has several files. Send one at a time.", param="file")


def _extend(form: Form, name: str, part: bytes | bytearray) -> None:
    if name == "file" and form.file is not None:
        if not form.file or len(form.file[-1]) >= _PIECE:
            form.file.append(bytearray())
        form.file[-1] += part
        return
    form.fields[name][-1] += part
    if len(form.fields[name][-1]) > _LONGEST_FIELD:
        raise InvalidRequestError(
            f"`{name[:80]}` is longer than {_LONGEST_FIELD} bytes. A recording goes into `file`.",
            param=name[:80],
        )


def _malformed(reason: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The body is not a multipart form ({reason}). Send it as curl -F file=@recording.wav does."
    )
