"""The appliance itself: its settings and its engines."""

from litestar import get, patch

from appliance.api.admin.models import SettingsChange
from appliance.api.http_request import Call
from appliance.engines import registry
from appliance.settings.appliance import Config
from appliance.status.views import EngineView


@get("/config", answer=Config)
async def show_config(request: Call) -> dict[str, object]:
    """Show the appliance's settings, with secrets masked."""
    return request.parts.config.shown()


@patch("/config", body=SettingsChange, answer=Config)
async def change_config(request: Call) -> dict[str, object]:
    """Change the appliance's settings, all or none. A null restores the default."""
    await request.parts.config.change((await request.decode(SettingsChange)).settings)
    await request.parts.access.logins.end_lapsed()
    await request.parts.caching.tend()
    request.parts.access.confirm_saved()
    return request.parts.config.shown()


@get("/engines")
async def list_engines() -> list[EngineView]:
    """List the engines, and why one cannot run here."""
    return [EngineView.of(spec) for spec in registry.ENGINES]


ROUTES = [show_config, change_config, list_engines]
