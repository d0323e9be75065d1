"""A reply's Markdown as HTML that is safe to put in a page."""

import asyncio
import functools
import threading
from typing import TYPE_CHECKING, Annotated

from litestar import post
from msgspec import Meta, Struct

from appliance.api.http_request import HttpRequest

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# The parser and its URL library fill their tables at first use, where other threads can see them.
_one_at_a_time = threading.Lock()


class Markdown(Struct):
    text: Annotated[str, Meta(max_length=200_000)]


class Html(Struct):
    html: str


@post("/markdown", status_code=200, body=Markdown, changes_nothing=True)
async def render_markdown(request: HttpRequest) -> Html:
    """Markdown as HTML, in which raw HTML stays text and no image is fetched."""
    return Html(await asyncio.to_thread(to_html, (await request.decode(Markdown)).text))


def to_html(text: str) -> str:
    with _one_at_a_time:
        parser = _parser()
        tokens = parser.parse(text)
    for token in tokens:
        # A table's alignment would be an inline style, which the pages' policy forbids.
        if style := token.attrs.pop("style", None):
            token.attrSet("class", str(style).removeprefix("text-align:"))
        if token.type == "table_open":
            token.attrSet("tabindex", 0)  # It may scroll sideways.
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs |= {"target": "_blank", "rel": "noreferrer"}
    return str(parser.renderer.render(tokens, parser.options, {}))


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # An image would have the browser fetch any address that a model was led to write.
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"]).disable("image")
