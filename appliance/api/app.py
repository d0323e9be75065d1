"""The route table."""

from types import ModuleType

from litestar import Litestar, Router, get
from litestar.config.cors import CORSConfig
from litestar.datastructures import State
from litestar.handlers import HTTPRouteHandler
from litestar.plugins import PluginProtocol
from litestar.types import ASGIApp

from appliance import __version__
from appliance.api import errors, guards, metrics
from appliance.api.admin import activity as admin_activity
from appliance.api.admin import backup, downloads, keys, markdown, openapi, status, system, trials
from appliance.api.admin import definitions as admin_definitions
from appliance.api.admin import logins as admin_logins
from appliance.api.admin import models as admin_models
from appliance.api.admin import remotes as admin_remotes
from appliance.api.admin import sign_in as admin_sign_in
from appliance.api.anthropic import messages
from appliance.api.body_memory import BodyMemory, with_budget
from appliance.api.http_request import HttpRequest
from appliance.api.llama_server import completion, props, tokens
from appliance.api.ollama import create, embed, generation, library, listings
from appliance.api.openai import audio, chat, completions, models, responses, retrieval
from appliance.api.panel import live
from appliance.api.panel import routes as panel
from appliance.api.request_log import with_request_log
from appliance.services import Services


@get("/health")
async def health() -> dict[str, str]:
    return {"status": "ok", "version": __version__}


def _handlers(*modules: ModuleType) -> list[HTTPRouteHandler]:
    members = (member for module in modules for member in vars(module).values())
    return [member for member in members if isinstance(member, HTTPRouteHandler)]


def routes() -> list[Router]:
    for_apps = [
        *_handlers(chat, completions, responses, retrieval, audio, models),
        *_handlers(generation, embed, listings, library, create),
        *_handlers(completion, props, tokens),
        *_handlers(messages, metrics),
    ]
    for_owner = [
        *_handlers(admin_models, admin_definitions, admin_remotes, downloads, trials),
        *_handlers(status, admin_activity, system, keys, backup, openapi, markdown),
    ]
    return [
        Router("/", route_handlers=[health], guards=[guards.anyone]),
        Router("/", route_handlers=for_apps, guards=[guards.apps]),
        Router("/admin/api", route_handlers=for_owner, guards=[guards.owner]),
        Router("/admin/api", route_handlers=_handlers(admin_logins, admin_sign_in)),
        Router("/", route_handlers=[panel.static_file], guards=[guards.anyone]),
        Router("/", route_handlers=[panel.login_page, panel.setup_page], guards=[guards.visitors]),
        Router("/", route_handlers=[panel.owners_page], guards=[guards.pages]),
        Router("/admin", route_handlers=[live.follow], guards=[guards.owner]),
    ]


class _App(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """Bodies are msgspec's. The plugins for pydantic and attrs would only slow the start."""
        return plugins


def create_app(services: Services) -> ASGIApp:
    totals = metrics.RequestMetrics()
    services.tracker.on_end.append(totals.count)
    app = _App(
        routes(),
        state=State({"services": services, "metrics": totals}),
        request_class=HttpRequest,
        exception_handlers={
            Exception: errors.respond_to_failure,
            guards.LoginNeededError: guards.send_to_login,
        },
        # Any page may ask; the guards then turn away those without a key or a listed origin.
        cors_config=CORSConfig(expose_headers=["x-request-id", "retry-after"]),
        openapi_config=None,
        logging_config=None,
        debug=False,
    )
    return with_request_log(
        with_budget(panel.with_browser_support(app), BodyMemory(services.config)),
        lambda stats: services.access.keys.count(stats.key, stats.usage),
    )
