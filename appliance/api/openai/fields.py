"""Request fields that several of OpenAI's routes share. Any of them may be null."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.content import message_of, required
from appliance.core.errors import UnsupportedError
from appliance.core.request import Image, Message, Role

TokenLimit = Annotated[int, Meta(ge=-1, le=2**63 - 1)]

# llama-server's and vLLM's own ways to hold a reply to a form.
OTHER_CONSTRAINTS = dict.fromkeys(
    (
        "grammar",
        "json_schema",
        "structured_outputs",
        "guided_json",
        "guided_choice",
        "guided_regex",
    ),
    "Send a JSON schema in `response_format`.",
)


class ImageUrl(Struct):
    url: str


class Part(Struct):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None


Content = str | list[Part] | None


class NamedSchema(Struct):
    schema: dict[str, Any]


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: NamedSchema | None = None
    # Responses have these two here, and llama-server the schema.
    name: str | None = None
    schema: dict[str, Any] | None = None


def schema_of(wire: ResponseFormat | None, field: str) -> dict[str, Any] | None:
    """`field` is where the route's own clients put the schema."""
    if wire is None or wire.type == "text":
        return None
    schema = wire.json_schema.schema if wire.json_schema else wire.schema
    if wire.type == "json_object":
        return schema or {"type": "object"}
    return required(schema, field) if wire.type else schema


def parse_message(role: Role, content: Content, field: str) -> Message:
    if not isinstance(content, list):
        return Message(role, content or "")
    return message_of(role, (_part(part, f"{field}[{i}]") for i, part in enumerate(content)))


def _part(part: Part, field: str) -> str | Image:
    match part.type:
        case None | "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text":
            return part.text or ""
        case "refusal":
            return part.refusal or ""
        case "image_url" | "input_image":
            if isinstance(part.image_url, ImageUrl):
                return options.image(part.image_url.url, f"{field}.image_url.url")
            field += ".image_url"
            return options.image(required(part.image_url, field), field)
    raise UnsupportedError(
        f"`{field}.type` is {part.type[:40]!r}. Rockling reads text and images; send those.",
        param=f"{field}.type",
    )
