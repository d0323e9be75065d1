"""The access rule of each group of routes."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from appliance.access.network import check_household
from appliance.api.call import Call
from appliance.errors import UnauthorizedError

Connection = ASGIConnection[Any, Any, Any, Any]


async def apps(call: Connection, _handler: BaseRouteHandler) -> None:
    assert isinstance(call, Call)
    if not is_owner(call):
        headers = {name: ", ".join(call.headers.getall(name)) for name in call.headers}
        check_household(call.client.host if call.client else "", headers, call.parts.config.current)


async def owner(call: Connection, _handler: BaseRouteHandler) -> None:
    assert isinstance(call, Call)
    if not is_owner(call):
        raise UnauthorizedError(
            "This is for the owner. Send `Authorization: Bearer` with the text of admin.token, "
            "from the daemon's ROCKLING_HOME."
        )


def is_owner(call: Call) -> bool:
    anthropic_style = f"Bearer {call.headers.get('x-api-key', '')}"
    return any(
        map(call.parts.token.matches, (call.headers.get("authorization", ""), anthropic_style))
    )
