"""The appliance itself: its settings and its engines."""

from litestar import get, patch, post

from appliance.api.admin.models import SettingsChange
from appliance.api.http_request import HttpRequest
from appliance.engines import registry
from appliance.settings import model
from appliance.settings.appliance import Config
from appliance.settings.declarations import apply_changes
from appliance.status.views import EngineView


@get("/config", answer=Config)
async def show_config(request: HttpRequest) -> dict[str, object]:
    """Show the appliance's settings, with secrets masked."""
    return request.services.config.shown()


@patch("/config", body=SettingsChange, answer=Config)
async def change_config(request: HttpRequest) -> dict[str, object]:
    """Change the appliance's settings, all or none. A null restores the default."""
    await request.services.config.change((await request.decode(SettingsChange)).settings)
    await request.services.access.logins.end_lapsed()
    await request.services.cache.tend()
    request.services.access.confirm_saved()
    return request.services.config.shown()


@post("/typed-settings", status_code=200, body=SettingsChange, changes_nothing=True)
async def read_typed_settings(request: HttpRequest) -> dict[str, object]:
    """Read typed values of a model's settings, such as 0,7, without storing them."""
    return apply_changes(model.GROUPS, {}, (await request.decode(SettingsChange)).settings)


@get("/engines")
async def list_engines() -> list[EngineView]:
    """List the engines, and why one cannot run here."""
    return [EngineView.of(spec) for spec in registry.ENGINES]
