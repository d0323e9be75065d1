"""Walks the route table. A route that needs no credentials has to be listed here."""

import re

import pytest
from litestar import Litestar, Router, get

from appliance.api import guards
from appliance.api.app import routes
from tests.support.credentials import bearer, browser, logged_in, new_key

RULES = (guards.anyone, guards.visitors, guards.apps, guards.pages, guards.owner)
FOR_ANYONE = r"GET (/health|/favicon\.ico|/admin/static(/.*)?)"
FOR_VISITORS = (
    r"GET /admin/(login|setup|api/login|api/oidc/\w+)|POST /admin/api/(login|password|link/check)"
)


def rules_by_endpoint(routers):
    table = {}
    for route in Litestar(routers, openapi_config=None, logging_config=None).routes:
        for method, (handler, _) in route.route_handler_map.items():
            named = [getattr(guard, "func", guard) for guard in handler.resolve_guards()]
            if method != "OPTIONS":
                path = re.sub(r"\{.*?\}", "x", route.path)
                table[method, path] = [guard for guard in named if guard in RULES]
    return table


def misruled(table):
    def allowed(endpoint):
        if re.fullmatch(FOR_ANYONE, endpoint):
            return [[guards.anyone]]
        if re.fullmatch(FOR_VISITORS, endpoint):
            return [[guards.visitors]]
        return [[guards.owner], [guards.pages]] if " /admin" in endpoint else [[guards.apps]]

    return [
        endpoint for endpoint, rules in table.items() if rules not in allowed(" ".join(endpoint))
    ]


@pytest.fixture(scope="module")
def table():
    return rules_by_endpoint(routes())


def under(table, *rules):
    return [endpoint for endpoint, (rule,) in table.items() if rule in rules]


def test_every_route_has_the_one_rule_that_its_place_calls_for(table):
    assert len(table) > 60
    assert misruled(table) == []


@pytest.mark.parametrize("rules", [[], [guards.anyone], [guards.apps], [guards.visitors]])
def test_a_new_route_without_the_right_rule_is_found(rules):
    @get("/admin/api/new")
    async def new() -> None: ...

    table = rules_by_endpoint([Router("/", route_handlers=[new], guards=rules)])
    assert misruled(table) == [("GET", "/admin/api/new")]


def test_management_refuses_all_but_the_owner(home, table):
    key = new_key(home, "app")
    attempts = [
        *(({"Authorization": text}, 401) for text in ("", "Bearer", f"Basic {home.token}")),
        (bearer("wrong"), 401),
        ({"Cookie": "rockling_login=wrong"}, 401),
        (bearer(key), 403),
        ({"x-api-key": key}, 403),
    ]
    for headers, status in attempts:
        for method, path in under(table, guards.owner):
            assert home.http.request(method, path, headers=headers).status_code == status, path
        for method, path in under(table, guards.pages):
            response = home.http.request(method, path, headers=headers)
            assert response.headers["location"] == f"/admin/login?next={path}"


def test_a_cookie_changes_nothing_without_its_token_or_from_another_page(home, table):
    owner = logged_in(home)
    for method, path in under(table, guards.owner):
        assert (
            owner.request(method, path, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        )
        if method != "GET":
            assert owner.request(method, path, headers={"X-CSRF-Token": ""}).status_code == 403


@pytest.mark.parametrize("headers", [{"Origin": "https://evil.example"}, {"Host": "evil.example"}])
def test_a_strange_web_page_is_turned_away(home, table, headers):
    client = browser(home, **headers)
    for method, path in under(table, guards.apps, guards.visitors):
        assert client.request(method, path).status_code == 403, path


def test_required_keys_are_required_everywhere(home, table):
    home.configure(require_keys=True)
    for method, path in under(table, guards.apps):
        assert home.http.request(method, path).status_code == 401, path
    assert home.http.get("/health").is_success


@pytest.mark.parametrize("path", ["/admin/api/login", "/admin/api/keys", "/admin/nothing"])
def test_browsers_are_told_to_run_and_keep_nothing_foreign(home, path):
    headers = home.http.get(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "*" not in policy
    assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_the_root_leads_a_browser_to_the_panel_and_greets_an_app(daemon):
    page = browser(daemon, Accept="text/html,application/xhtml+xml").get("/")
    assert (page.status_code, page.headers["location"]) == (303, "/admin")
    assert browser(daemon, Accept="text/html").get("/").text == "Ollama is running"
