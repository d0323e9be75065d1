"""From a template to HTML. Templates read the owner's JSON routes, so the two cannot disagree."""

import asyncio
import functools
from typing import TYPE_CHECKING

from markupsafe import Markup

from appliance import __version__
from appliance.api.errors import public_error
from appliance.api.http_request import HttpRequest
from appliance.api.panel import charts, filters, forms
from appliance.api.panel.assets import WEB, assets
from appliance.models.names import DEFAULT

if TYPE_CHECKING:
    from jinja2 import Environment

_environment: "Environment | None" = None


async def render(http: HttpRequest, template: str, **values: object) -> Markup:
    global _environment
    _environment = _environment or await asyncio.to_thread(_compile_templates)
    html = await _environment.get_template(f"{template}.html").render_async(
        get=functools.partial(_get, http),
        live=functools.partial(_live, http),
        query=http.query_params,
        chosen_model=http.query_params.get("name", "").strip("/ ") or DEFAULT,
        address=http.client_info.origin,
        csrf_token=http.caller.csrf_token,
        **values,
    )
    return Markup(html)


async def render_region(http: HttpRequest, name: str) -> Markup:
    """A region that cannot be read says why, and leaves the rest of its page working."""
    try:
        return await render(http, f"live/{name}")
    except Exception as error:
        return await render(http, "trouble", message=public_error(http, error).message)


async def _live(http: HttpRequest, name: str) -> Markup:
    return Markup('<div data-live="{}">{}</div>').format(name, await render_region(http, name))


async def _get(http: HttpRequest, path: str, **query: object) -> object:
    """What `GET /admin/api{path}` answers. The page's own guard has admitted the caller."""
    _, handler, _, parameters, _ = http.app.asgi_router.handle_routing(f"/admin/api{path}", "GET")
    wanted = {"request": http} if "request" in handler.parsed_fn_signature.parameters else {}
    return await handler.fn(**wanted, **parameters, **query)


def _compile_templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(WEB / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        enable_async=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters.FILTERS
    environment.globals |= {
        "version": __version__,
        "static": assets().url,
        "charts": charts,
        "forms": forms,
    }
    for name in environment.list_templates(["html"]):
        environment.get_template(name)
    return environment
