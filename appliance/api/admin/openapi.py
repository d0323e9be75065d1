"""The OpenAPI description of /admin/api, read from the routes themselves.

Litestar's own would miss the bodies, which routes decode by hand, and describe errors of another
shape. So a route names its body with `body=`, and with `answer=` what its annotation cannot say.
"""

import inspect
from typing import Any, get_args, get_origin

import msgspec
from litestar import Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.response import ServerSentEvent
from litestar.routes import HTTPRoute

from appliance import __version__
from appliance.api import guards
from appliance.api.encoding import Json
from appliance.api.http_request import LOGIN_COOKIE, HttpRequest

_PREFIX = "/admin/api"
_SECURITY = {
    "bearer": {
        "type": "http",
        "scheme": "bearer",
        "description": "An owner's key, or the text of admin.token.",
    },
    "login": {
        "type": "apiKey",
        "in": "cookie",
        "name": LOGIN_COOKIE,
        "description": "For any method but GET, also send the login's token as X-CSRF-Token.",
    },
}


class Problem(msgspec.Struct):
    message: str
    type: str
    code: str
    param: str | None


class Refusal(msgspec.Struct):
    error: Problem


class _Schemas:
    """Named only once all are known, so that msgspec can tell namesakes apart."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, Json]] = []

    def of(self, shape: Any) -> Json:
        schema: Json = {}
        self._wanted.append((shape, schema))
        return schema

    def content(self, shape: Any) -> Json:
        if shape is bytes:
            return {"content": {"application/octet-stream": {}}}
        return {"content": {"application/json": {"schema": self.of(shape)}}}

    def fill_in(self) -> Json:
        schemas, components = msgspec.json.schema_components(
            [shape for shape, _ in self._wanted],
            ref_template="#/components/schemas/{name}",
            schema_hook=_any_value,
        )
        for (_, blank), schema in zip(self._wanted, schemas, strict=True):
            blank.update(schema)
        return components


def _any_value(kind: type) -> Json:
    if kind is not object:
        raise NotImplementedError
    return {"description": "Any JSON value"}


@get("/openapi.json")
async def show_description(request: HttpRequest) -> Json:
    """Describe these routes."""
    schemas = _Schemas()
    paths = {
        route.path_format: {
            method.lower(): _operation(route, handler, schemas)
            for method, (handler, _) in route.route_handler_map.items()
            if method != "OPTIONS"
        }
        for route in request.app.routes
        if isinstance(route, HTTPRoute) and route.path.startswith(_PREFIX)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rockling's management routes", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas.fill_in(), "securitySchemes": _SECURITY},
    }


def _operation(route: HTTPRoute, handler: HTTPRouteHandler, schemas: _Schemas) -> Json:
    parameters = [
        {
            "name": name,
            "in": "path" if name in route.path_parameters else "query",
            "required": not parameter.has_default,
            "schema": schemas.of(parameter.annotation),
        }
        for name, parameter in handler.parsed_fn_signature.parameters.items()
        if name != "request"
    ]
    for_visitors = guards.visitors in handler.resolve_guards()
    operation: Json = {
        "operationId": handler.handler_name,
        "summary": (inspect.getdoc(handler.fn) or handler.handler_name).partition("\n")[0],
        "tags": [handler.fn.__module__.rpartition(".")[2]],
        "security": [] if for_visitors else [{scheme: []} for scheme in _SECURITY],
        "parameters": parameters,
        "responses": {
            str(handler.status_code): {"description": "Done", **_answer(handler, schemas)},
            "default": {"description": "The cause and the remedy", **schemas.content(Refusal)},
        },
    }
    if body := handler.opt.get("body"):
        operation["requestBody"] = {"required": True, **schemas.content(body)}
    return operation


def _answer(handler: HTTPRouteHandler, schemas: _Schemas) -> Json:
    shape = handler.opt.get("answer") or handler.parsed_fn_signature.return_type.annotation
    if handler.status_code in (204, 303):
        return {}
    if shape is ServerSentEvent:
        return {"content": {"text/event-stream": {}}}
    return schemas.content(get_args(shape)[0] if get_origin(shape) is Response else shape)
