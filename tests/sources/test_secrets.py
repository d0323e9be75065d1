import pytest

from appliance.core.errors import RocklingError, SourceError
from appliance.models.sources.address import parse_source
from appliance.models.sources.client import make_client
from tests.sources.pulling import WEIGHTS, contents, offer_for, pull
from tests.support.loopback_hub import Status

SECRET = "s3cret"


def authorizations(server, fragment=""):
    return {request.headers.get("authorization") for request in server.requests_for(fragment)}


@pytest.fixture
def signed_in(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{SECRET}\n")


def test_the_hub_token_does_not_follow_a_redirect(hub, elsewhere, signed_in, tmp_path):
    hub.add_repository("acme/m", {"m.gguf": WEIGHTS}, token=SECRET)
    hub.storage = elsewhere
    assert SECRET not in pull("acme/m", tmp_path)
    assert contents(tmp_path) == {"m.gguf": WEIGHTS}
    assert (authorizations(hub), authorizations(elsewhere)) == ({f"Bearer {SECRET}"}, {None})


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HOME", "", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "", "huggingface/token"),
        ("HF_HOME", "", "token"),
        ("HF_TOKEN_PATH", "mine", "mine"),
    ],
)
def test_the_token_of_hf_auth_login_counts_unless_the_variable_has_one(
    hub, monkeypatch, tmp_path, variable, value, file
):
    for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path / value))
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{SECRET}\n")
    hub.add_repository("acme/m", {"m.gguf": WEIGHTS})
    offer_for("acme/m")
    assert authorizations(hub) == {f"Bearer {SECRET}"}
    monkeypatch.setenv("HF_TOKEN", "other")
    offer_for("acme/m")
    assert hub.requests[-1].headers["authorization"] == "Bearer other"


def test_the_hub_token_does_not_follow_a_page_link(hub, elsewhere, signed_in):
    hub.add_repository("acme/m", {})
    onward = elsewhere.add_file("page", b'[{"type": "file", "path": "m.gguf"}]')
    hub.fail("/tree/", Status(200, {"Link": f'<{onward}>; rel="next"'}, b"[]"))
    offer_for("acme/m")
    assert authorizations(elsewhere) == {None}


def test_the_hub_token_goes_to_no_other_source(elsewhere, signed_in, tmp_path):
    pull(elsewhere.add_file("m.gguf", WEIGHTS), tmp_path)
    pull(elsewhere.add_ollama_model("library/m:1b", model=WEIGHTS), tmp_path)
    assert authorizations(elsewhere) == {None}


def test_a_registry_token_stays_with_its_registry(hub, elsewhere, tmp_path):
    hub.registry_token, hub.storage = SECRET, elsewhere
    assert SECRET not in pull(hub.add_ollama_model("team/m:1b", model=WEIGHTS), tmp_path)
    assert contents(tmp_path) == {"model.gguf": WEIGHTS}
    [asked] = hub.requests_for("/token")
    assert asked.query == "service=hub&scope=repository%3Ax%3Apull"
    assert authorizations(elsewhere) == {None}


def test_a_registry_cannot_ask_for_the_hub_token(hub, elsewhere, signed_in):
    challenge = Status(401, {"WWW-Authenticate": f'Bearer realm="{hub.url}/token"'})
    elsewhere.fail("/v2/", challenge, challenge)
    with pytest.raises(SourceError, match="refused"):
        offer_for(f"{elsewhere.host}/team/m")
    assert authorizations(hub) == authorizations(elsewhere) == {None}


@pytest.mark.parametrize("name", ["m.gguf", "download"])
def test_secrets_in_a_url_are_sent_but_not_stored(hub, elsewhere, tmp_path, name):
    onward = Status(302, {"Location": hub.add_file(name, WEIGHTS)})
    elsewhere.fail(name, onward, onward)
    url = f"http://me:{SECRET}@{elsewhere.host}/{name}?v=2&token={SECRET}"
    assert SECRET not in pull(url, tmp_path) + parse_source(url).key
    assert contents(tmp_path) == {name: WEIGHTS}
    assert {request.query for request in elsewhere.requests} == {f"v=2&token={SECRET}"}
    assert (authorizations(elsewhere), authorizations(hub)) == ({"Basic bWU6czNjcmV0"}, {None})


@pytest.mark.parametrize(
    "fault", [Status(401), Status(404), Status(200, {"Content-Type": "text/html"})]
)
def test_errors_repeat_no_secret(hub, elsewhere, fault):
    elsewhere.fail("m.gguf", fault)
    with pytest.raises(RocklingError) as caught:
        offer_for(f"http://me:{SECRET}@{elsewhere.host}/m.gguf?token={SECRET}")
    assert SECRET not in caught.value.message


def test_a_proxy_is_used(hub, elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    elsewhere.add_repository("acme/m", {"m.gguf": WEIGHTS})
    offer_for("acme/m")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_TOKEN", f"{SECRET}\nmore"),
        ("HF_ENDPOINT", "not an address"),
        ("REQUESTS_CA_BUNDLE", "/no/such/file"),
        ("https_proxy", f"gopher://me:{SECRET}@127.0.0.1"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(RocklingError, match=variable.upper()) as caught:
        make_client()
    assert SECRET not in caught.value.message
