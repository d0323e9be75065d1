"""Request fields that several of OpenAI's routes share. Any of them may be null."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from appliance.api import options
from appliance.api.bodies import convert
from appliance.api.content import message_of, other_part, required, type_of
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
    text: str | None = None
    image_url: str | ImageUrl | None = None


Content = str | list[dict[str, Any]] | None


class NamedSchema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Struct):
    type: Literal["", "text", "json_object", "json_schema"] | None = None
    json_schema: NamedSchema | None = None
    # Responses have these two here, and llama-server the schema.
    name: str | None = None
    schema: dict[str, Any] | None = None


def schema_of(wire: ResponseFormat | None, field: str) -> dict[str, Any] | None:
    """`field` is where the route's own clients put the schema."""
    if wire is None or wire.type == "text":
        return None
    schema = wire.json_schema.schema if wire.json_schema else wire.schema
    if wire.type == "json_object" or (wire.json_schema and schema is None):
        return schema or {"type": "object"}
    return required(schema, field) if wire.type else schema


def parse_message(role: Role, content: Content, field: str) -> Message:
    if not isinstance(content, list):
        return Message(role, content or "")
    return message_of(role, (parse_part(part, f"{field}[{i}]") for i, part in enumerate(content)))


def parse_part(wire: dict[str, Any], field: str) -> str | Image:
    match kind := type_of(wire, field):
        case "" | "text" | "input_text" | "output_text":
            return convert(wire, Part, field).text or ""
        case "image_url" | "input_image":
            url = convert(wire, Part, field).image_url
            field += ".image_url"
            if isinstance(url, ImageUrl):
                return options.image(url.url, f"{field}.url")
            return options.image(required(url, field), field)
    return other_part(wire, kind, field)
