import re
import stat

import pytest

from appliance.access.network import check_household
from appliance.api.app import routes
from appliance.errors import ForbiddenError, UnauthorizedError
from appliance.settings.appliance import Config
from tests.support.daemon import error_of

ENDPOINTS = [
    (method, re.sub(r"\{.*?\}", "x", route.path))
    for router in routes()
    for route in router.routes
    for method in sorted(route.methods - {"OPTIONS"})
]
OPEN_TO_ALL = ["/health"]


def test_every_management_route_needs_the_token(shared):
    management = [(method, path) for method, path in ENDPOINTS if path.startswith("/admin")]
    assert len(management) > 15
    for method, path in management:
        for header in ("", "Bearer", "Bearer wrong", f"Basic {shared.token}"):
            error_of(shared.http.request(method, path, headers={"Authorization": header}), 401)


def test_every_other_route_turns_away_a_strange_web_page(shared):
    for method, path in ENDPOINTS:
        response = shared.http.request(method, path, headers={"Origin": "https://evil.example"})
        assert (response.status_code in (401, 403)) == (path not in OPEN_TO_ALL), path


def test_the_token_is_private_and_works_from_any_origin(shared):
    assert stat.S_IMODE((shared.home / "admin.token").stat().st_mode) == 0o600
    page = {"Origin": "https://chat.example"}
    asking = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization",
    }
    preflight = shared.http.options("/v1/models", headers=page | asking)
    assert "authorization" in preflight.headers["access-control-allow-headers"].lower()
    response = shared.http.get(
        "/v1/models", headers=page | {"Authorization": f"bearer {shared.token}"}
    )
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")


LISTED = Config(
    allowed_hosts=("https://ai.example.org/",),
    allowed_origins=("https://chat.example.org/c/1", "notes.example.org"),
    trusted_proxies=("10.0.0.0/30",),
)


@pytest.mark.parametrize(
    ("peer", "headers"),
    [
        ("192.168.1.9", {"host": "192.168.1.2:11434"}),
        ("::ffff:10.1.2.3", {"host": "orangepi5"}),
        ("fe80::1%eth0", {"host": "[fe80::2]:11434"}),
        ("100.100.1.1", {"host": "Pi.tail1234.TS.net."}),
        ("127.0.0.1", {"host": "ai.example.org"}),
        ("127.0.0.1", {"host": "pi.lan:80", "origin": "http://pi.lan:80"}),
        ("127.0.0.1", {"origin": "http://localhost:3000"}),
        ("127.0.0.1", {"origin": "vscode-webview://abc"}),
        ("127.0.0.1", {"origin": "https://chat.example.org"}),
        ("127.0.0.1", {"origin": "https://notes.example.org"}),
        ("10.0.0.1", {"x-forwarded-for": "203.0.113.5, 192.168.1.9, 10.0.0.2"}),
    ],
)
def test_the_household_needs_no_key(peer, headers):
    assert check_household(peer, headers, LISTED) is None


@pytest.mark.parametrize(
    ("peer", "headers", "refusal", "remedy"),
    [
        ("203.0.113.5", {}, UnauthorizedError, "key"),
        ("2001:db8::1", {}, UnauthorizedError, "key"),
        ("127.0.0.1", {"x-forwarded-for": "192.168.1.9"}, UnauthorizedError, "trusted_proxies"),
        ("10.0.0.1", {"x-forwarded-for": "192.168.1.9, 203.0.113.5"}, UnauthorizedError, "key"),
        ("10.0.0.1", {"forwarded": "for=203.0.113.5"}, UnauthorizedError, "key"),
        ("127.0.0.1", {"host": "rebound.example.com"}, ForbiddenError, "allowed_hosts"),
        ("127.0.0.1", {"origin": "null"}, ForbiddenError, "allowed_origins"),
        ("127.0.0.1", {"origin": "https://chat.example"}, ForbiddenError, "allowed_origins"),
        (
            "127.0.0.1",
            {"origin": "http://localhost.evil.example"},
            ForbiddenError,
            "allowed_origins",
        ),
    ],
)
def test_strangers_are_told_what_would_let_them_in(peer, headers, refusal, remedy):
    with pytest.raises(refusal, match=remedy):
        check_household(peer, headers, LISTED)
