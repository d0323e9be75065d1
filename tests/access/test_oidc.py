from pathlib import Path
from urllib.parse import unquote

import httpx
import pytest
from joserfc.jwk import OctKey, OKPKey

from tests.support.credentials import browser
from tests.support.daemon import Daemon
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, Provider, new_signing_key


def offer_sign_in(daemon, provider):
    daemon.configure(
        oidc_issuer=provider.issuer,
        oidc_client_id=CLIENT_ID,
        oidc_client_secret=CLIENT_SECRET,
        oidc_group="admins",
    )


@pytest.fixture
def provider(home):
    with Provider() as provider:
        offer_sign_in(home, provider)
        yield provider


def way_back(client):
    """Where the provider sends the browser."""
    there = client.get("/admin/api/oidc/start").headers["location"]
    return httpx.URL(client.get(there).headers["location"])


def second_way_back(client):
    there = client.get(way_back(client)).headers["location"]
    return client.get(there).headers["location"]


def refusal(client, url=None):
    """None if the browser ends up logged in."""
    response = client.get(url or way_back(client))
    logged_in = client.get("/admin/api/logins").is_success
    assert response.headers["location"] == ("/admin" if logged_in else "/admin/login")
    return None if logged_in else unquote(client.cookies["rockling_refusal"])


def test_a_member_of_the_group_is_in_until_the_group_changes(home, provider):
    client = browser(home)
    assert client.get("/admin/api/login").json()["oidc"]
    assert refusal(client) is None
    assert client.get("/admin/api/logins").json()[0]["user"] == "ada"
    for group in ("parents", "admins"):
        home.configure(oidc_group=group)
        assert client.get("/admin/api/logins").status_code == 401


def test_the_daemon_loads_no_library_for_it_until_someone_signs_in(daemon):
    def has_loaded_them():
        """Authlib cannot be imported without cryptography, whose native part shows."""
        return "cryptography" in Path(f"/proc/{daemon.process.pid}/maps").read_text()

    assert "is off" in refusal(browser(daemon), "/admin/api/oidc/start")
    with Provider() as provider:
        offer_sign_in(daemon, provider)
        daemon.restart()
        assert browser(daemon).get("/admin/login").is_success
        assert not has_loaded_them()
        assert refusal(browser(daemon)) is None
        assert has_loaded_them()


def test_an_answer_counts_only_in_the_browser_that_asked_and_only_once(home, provider):
    client, other = browser(home), browser(home)
    url = way_back(client)
    for state in ("wrong", ""):
        assert "did not start" in refusal(client, url.copy_set_param("state", state))
        assert "did not start" in refusal(other, url.copy_set_param("state", state))
    stolen = way_back(other).copy_set_param("code", url.params["code"])
    assert "answers 400" in refusal(other, stolen)

    url = way_back(client)
    replay = browser(home, Cookie=f"rockling_sign_in={client.cookies['rockling_sign_in']}")
    assert refusal(client, url) is None
    assert replay.get(url).headers["location"] == "/admin/login"


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"aud": "another-app"}, "'aud'"),
        ({"aud": [CLIENT_ID, "another-app"], "azp": "another-app"}, "'azp'"),
        ({"iss": "http://127.0.0.1/other"}, "'iss'"),
        ({"nonce": "old"}, "'nonce'"),
        ({"at_hash": "of-another-access-token"}, "'at_hash'"),
        ({"iat": 2**33}, "future"),
        ({"exp": 1000}, "expired"),
        ({"groups": 7}, "$.groups"),
        ({"groups": ["guests", "admins-to-be", "/guests/admins"]}, "ada may not"),
        ({"groups": "not-admins"}, "oidc_group"),
        ({"groups": None}, "oidc_group"),
    ],
)
def test_a_token_that_is_not_for_this_sign_in_is_refused(home, provider, claims, reason):
    provider.claims |= claims
    assert reason in refusal(browser(home))


@pytest.mark.parametrize(
    "signing", [("ES256", new_signing_key()), ("HS256", OctKey.generate_key())]
)
def test_a_token_needs_the_providers_signature(home, provider, signing):
    provider.signing = signing
    assert "not valid" in refusal(browser(home))


@pytest.mark.parametrize(
    ("claims", "is_let_in"),
    [
        ({"preferred_username": "Kim"}, True),
        ({"preferred_username": "\u00c9mile"}, True),
        ({"preferred_username": "\u212aim"}, False),
        ({"email": "Bo@example.org", "email_verified": True}, True),
        ({"email": "bo@example.org", "email_verified": False}, False),
        ({"preferred_username": "bo@example.org"}, False),
        ({"groups": [""]}, False),
    ],
)
def test_users_can_be_listed_instead(home, provider, claims, is_let_in):
    home.configure(oidc_group=None, oidc_users="KIM, \u00c9mile, bo@example.org")
    provider.claims |= claims
    assert (refusal(browser(home)) is None) == is_let_in


@pytest.mark.parametrize(("subject", "is_let_in"), [("u-1", True), ("u-2", False)])
def test_the_groups_may_come_from_the_same_users_userinfo(home, provider, subject, is_let_in):
    provider.claims, provider.userinfo = {"sub": "u-1"}, {"sub": subject, "groups": ["admins"]}
    assert (refusal(browser(home)) is None) == is_let_in


def test_a_pasted_discovery_address_and_a_client_without_a_secret_work(home, provider):
    provider.client_secret = None
    pasted = f" {provider.issuer}.well-known/openid-configuration "
    home.configure(oidc_issuer=pasted, oidc_client_secret=None)
    assert refusal(browser(home)) is None


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_the_secret_is_shown_in_the_one_way_that_the_provider_takes(home, provider, method):
    provider.methods = [method]
    assert refusal(browser(home)) is None
    assert provider.tried_methods[-1] == method
    home.configure(oidc_client_secret="wrong")
    assert "invalid_client: Wrong secret" in refusal(browser(home))


def test_a_code_that_was_refused_is_not_shown_again(home, provider):
    client = browser(home)
    assert "invalid_grant" in refusal(client, way_back(client).copy_set_param("code", "old"))
    assert provider.tried_methods == ["client_secret_basic"]


def test_groups_are_asked_for_only_where_they_count_and_are_granted(home, provider):
    provider.scopes.remove("groups")
    client = browser(home)
    assert refusal(client, second_way_back(client)) is None
    home.configure(oidc_group=None, oidc_users="ada")
    assert refusal(browser(home)) is None
    assert ["groups" in scope for scope in provider.asked_scopes] == [True, False, False]


def test_a_second_refusal_of_the_scopes_is_told_in_the_providers_words(home, provider):
    provider.scopes.remove("email")
    client = browser(home)
    assert "(invalid_scope: No email)" in refusal(client, second_way_back(client))
    assert "did not start" in refusal(browser(home), way_back(client))


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize("algorithm", ["EdDSA", "Ed25519"])
def test_a_token_may_be_signed_on_an_edwards_curve(home, provider, algorithm):
    provider.published_key = OKPKey.generate_key("Ed25519", {"kid": "current"})
    provider.signing = (algorithm, provider.published_key)
    assert refusal(browser(home)) is None
    assert "Warning" not in home.log


@pytest.mark.parametrize(("name", "to_list"), [("bo", "bo"), ("bo@example.org", "u-1")])
def test_a_listed_address_that_is_not_verified_is_told_what_helps(home, provider, name, to_list):
    home.configure(oidc_group=None, oidc_users="bo@example.org")
    provider.claims |= {"preferred_username": name, "email": "bo@example.org"}
    provider.userinfo = provider.claims | {"email_verified": False}
    told = refusal(browser(home))
    assert "`email_verified`" in told and f"list {to_list} instead" in told
    home.configure(oidc_users=to_list)
    assert refusal(browser(home)) is None


def test_each_mistake_names_its_setting(home, provider):
    home.configure(oidc_client_secret="wrong")
    assert "oidc_client_secret" in refusal(browser(home))
    home.configure(oidc_issuer=provider.issuer + "typo")
    assert "oidc_issuer" in refusal(browser(home), "/admin/api/oidc/start")
    home.configure(oidc_issuer=provider.issuer, oidc_group=None)
    assert "oidc_group or oidc_users" in refusal(browser(home), "/admin/api/oidc/start")


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("all_proxy", "ftp://127.0.0.1", "The proxy cannot be used"),
        ("REQUESTS_CA_BUNDLE", "absent.pem", "Cannot read the trusted certificates"),
    ],
)
def test_the_variables_for_downloads_count_here_too(tmp_path, variable, value, reason):
    with Daemon(tmp_path, **{variable: value}) as daemon, Provider() as provider:
        offer_sign_in(daemon, provider)
        assert reason in refusal(browser(daemon), "/admin/api/oidc/start")


def test_a_malformed_address_in_the_providers_description_is_refused(home, provider):
    provider.description["authorization_endpoint"] = "http://[127.0.0.1"
    assert "oidc_issuer" in refusal(browser(home), "/admin/api/oidc/start")


def test_the_secret_is_never_shown_and_survives_a_form_that_sends_all_back(home, provider):
    home.configure(**home.get("/config"))
    assert refusal(browser(home)) is None
    shown = [home.run("config"), home.admin.get("/config").text, home.admin.get("/backup").text]
    assert "s3cret" not in "".join([*shown, home.log])
