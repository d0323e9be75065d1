"""The appliance itself: its settings and its engines."""

from litestar import get, patch

from appliance.api.admin.models import SettingsChange
from appliance.api.admin.views import EngineView
from appliance.api.call import Call
from appliance.engines import registry


@get("/config")
async def show_config(request: Call) -> dict[str, object]:
    return request.parts.config.shown()


@patch("/config")
async def change_config(request: Call) -> dict[str, object]:
    await request.parts.config.change((await request.decode(SettingsChange)).settings)
    return request.parts.config.shown()


@get("/engines")
async def list_engines() -> list[EngineView]:
    return [EngineView.of(spec) for spec in registry.ENGINES]


ROUTES = [show_config, change_config, list_engines]
