import stat

import pytest

from appliance.access.network import ClientInfo
from appliance.core.errors import ForbiddenError, UnauthorizedError
from appliance.settings.appliance import Config
from tests.support.credentials import bearer, new_key
from tests.support.daemon import error_of
from tests.support.namespace import run_isolated


def test_the_token_is_private_and_works_from_any_origin(home):
    assert stat.S_IMODE((home.home / "admin.token").stat().st_mode) == 0o600
    page = {"Origin": "https://chat.example"}
    asking = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization",
    }
    preflight = home.http.options("/v1/models", headers=page | asking)
    assert "authorization" in preflight.headers["access-control-allow-headers"].lower()
    response = home.http.get("/v1/models", headers=page | {"Authorization": f"bearer {home.token}"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")


LISTED = Config(
    allowed_hosts=("https://ai.example.org/",),
    allowed_origins=("https://chat.example.org/c/1", "notes.example.org", "HTTPS://a.example:443/"),
    trusted_proxies=("10.0.0.0/30",),
)


@pytest.mark.parametrize(
    ("peer", "headers"),
    [
        ("192.168.1.9", {"host": "192.168.1.2:11434"}),
        ("::ffff:10.1.2.3", {"host": "orangepi5"}),
        ("fe80::1%eth0", {"host": "[fe80::2]:11434"}),
        ("100.100.1.1", {"host": "Pi.tail1234.TS.net."}),
        ("fd7a:115c:a1e0::1", {"host": "pi"}),
        ("127.0.0.1", {"host": "pi.lan:80", "origin": "http://pi.lan"}),
        ("127.0.0.1", {"origin": "https://a.example"}),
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
    assert ClientInfo(peer, headers, LISTED).check_household() is None


@pytest.mark.parametrize(
    ("peer", "headers", "refusal", "remedy"),
    [
        ("203.0.113.5", {}, UnauthorizedError, "key"),
        ("2001:db8::1", {}, UnauthorizedError, "key"),
        ("127.0.0.1", {"x-forwarded-for": "192.168.1.9"}, UnauthorizedError, "trusted_proxies"),
        ("10.0.0.1", {"x-forwarded-for": "192.168.1.9, 203.0.113.5"}, UnauthorizedError, "key"),
        ("10.0.0.1", {"forwarded": "for=203.0.113.5"}, UnauthorizedError, "X-Forwarded-For"),
        ("10.0.0.1", {"x-forwarded-for": "unknown"}, UnauthorizedError, "X-Forwarded-For"),
        ("192.168.1.9", {"x-forwarded-proto": "https"}, UnauthorizedError, "trusted_proxies"),
        ("127.0.0.1", {"origin": "http://chat.example.org"}, ForbiddenError, "allowed_origins"),
        ("127.0.0.1", {"host": "pi", "origin": "http://pi:81"}, ForbiddenError, "allowed_origins"),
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
        ClientInfo(peer, headers, LISTED).check_household()


def test_a_refusal_suggests_no_command_that_would_drop_what_is_listed():
    with pytest.raises(UnauthorizedError, match="add it to the others") as refusal:
        ClientInfo("192.168.1.9", {"x-forwarded-for": "192.168.1.8"}, LISTED).check_household()
    assert "trusted_proxies=" not in str(refusal.value)


@pytest.mark.parametrize(
    ("setting", "entry"), [("allowed_origins", "*"), ("allowed_hosts", "a.org, *.example.org")]
)
def test_a_wildcard_is_refused_since_it_would_match_nothing(home, setting, entry):
    error = error_of(home.admin.patch("/config", json={"settings": {setting: entry}}), 400)
    assert error["param"] == setting and "no wildcards" in error["message"]


def test_an_ipv6_neighbour_is_at_home_and_a_public_ipv4_one_is_not(tmp_path):
    assert run_isolated("tests.access.neighbours", tmp_path) == 0


def test_a_proxy_is_believed_once_it_is_listed(home):
    def through_proxy(client, **headers):
        return home.http.get("/v1/models", headers={"X-Forwarded-For": client} | headers)

    assert "trusted_proxies=127.0.0.1" in error_of(through_proxy("192.168.1.9"), 401)["message"]
    home.configure(trusted_proxies="127.0.0.1")
    assert through_proxy("192.168.1.9").is_success
    assert "outside" in error_of(through_proxy("192.168.1.9, 203.0.113.5"), 401)["message"]
    strange = {"Host": "ai.example.org", "Origin": "https://chat.example.org"}
    assert through_proxy("203.0.113.5", **strange, **bearer(new_key(home, "away"))).is_success


def test_a_link_in_the_tokens_place_is_not_followed(daemon, tmp_path):
    token, elsewhere = daemon.home / "admin.token", tmp_path / "elsewhere"
    token.rename(elsewhere)
    token.symlink_to(elsewhere)
    daemon.refuses("list")
    daemon.restart()
    assert daemon.token != elsewhere.read_text().strip()
    daemon.run("list")
