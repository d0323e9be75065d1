"""The apps' keys."""

from typing import cast, get_args

import msgspec
from litestar import delete, get, patch, post
from msgspec import Struct

from appliance.access.keys import revoked
from appliance.api.admin.access_views import KeyView, NewKeyView
from appliance.api.http_request import HttpRequest
from appliance.core.errors import InvalidRequestError
from appliance.settings.model import Priority
from appliance.store.tables import KeyRow


class NewKey(Struct):
    name: str
    priority: str = "normal"
    owner: bool = False


class KeyChange(Struct):
    priority: str


def _priority(typed: str) -> Priority:
    word = typed.strip().lower()
    if word not in get_args(Priority):
        raise InvalidRequestError("`priority` is low, normal or high.", param="priority")
    return cast(Priority, word)


def _view(http: HttpRequest, key: KeyRow) -> KeyView:
    last_used = key.last_used and http.services.access.clock.on_the_wall(key.last_used)
    return msgspec.convert(key.model_dump() | {"last_used": last_used}, KeyView)


@get("/keys")
async def list_keys(request: HttpRequest) -> list[KeyView]:
    """List the keys that work."""
    return [_view(request, key) for key in request.services.access.keys.listed()]


@post("/keys", status_code=200, body=NewKey)
async def create_key(request: HttpRequest) -> NewKeyView:
    """Make a key. This answer is the only one that holds it."""
    body, keys = await request.decode(NewKey), request.services.access.keys
    key, secret = await keys.create(body.name, _priority(body.priority), owner=body.owner)
    return msgspec.convert(key.model_dump() | {"key": secret}, NewKeyView)


@patch("/keys/{name:str}", body=KeyChange)
async def change_key(request: HttpRequest, name: str) -> KeyView:
    """Change a key's priority."""
    body, keys = await request.decode(KeyChange), request.services.access.keys
    key = keys.resolve(name)
    await keys.change(key, priority=_priority(body.priority))
    request.services.access.confirm_saved()
    return _view(request, key)


@delete("/keys/{name:str}")
async def revoke_key(request: HttpRequest, name: str) -> None:
    """Revoke a key, given as its name or as itself, and stop its requests."""
    keys, tracker = request.services.access.keys, request.services.tracker
    key = keys.resolve_leaked(name)
    if not key.revoked:  # Or its name may be another key's by now.
        await keys.change(key, revoked=True)
        for stats in tracker.active.values():
            if stats.key == key.name:
                tracker.interrupt(stats.id, revoked(), by="owner")
    request.services.access.confirm_saved()
