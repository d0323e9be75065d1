"""The management API, from the route table."""

import inspect
import re
from collections import defaultdict

from litestar.routes import HTTPRoute

from appliance.api import guards
from appliance.api.app import routes
from scripts.reference.markdown import table

_CALLERS = {guards.owner: "For the owner", guards.visitors: "For logging in"}


def text() -> str:
    rows: dict[object, list[list[str]]] = defaultdict(list)
    for route in sorted(
        (it for router in routes() for it in router.routes), key=lambda it: it.path
    ):
        assert isinstance(route, HTTPRoute)
        path = re.sub(r"{(\w+):\w+}", lambda part: part[1].upper(), route.path)
        for handler in sorted(route.route_handlers, key=lambda it: min(it.http_methods)):
            methods = sorted(set(handler.http_methods) - {"OPTIONS"})
            if methods and path.startswith("/admin/api/"):
                [rule] = (getattr(guard, "func", guard) for guard in handler.resolve_guards())
                summary = (inspect.getdoc(handler.fn) or "").partition("\n\n")[0]
                rows[rule].append([f"`{', '.join(methods)} {path}`", summary])
    sections = (f"## {who}\n\n{table(['Route', 'Does'], rows[it])}" for it, who in _CALLERS.items())
    return "\n".join(sections)
