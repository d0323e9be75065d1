import json

import anthropic
import openai
import pytest

from tests.support.credentials import bearer, new_key
from tests.support.daemon import error_of, eventually

HELLO = {"model": "tiny", "prompt": "Hello", "max_tokens": 4, "ignore_eos": True}


def on_disk(daemon):
    return b"".join(path.read_bytes() for path in daemon.home.glob("rockling.db*"))


def test_a_key_from_its_making_to_its_revoking(home):
    key = home.run("key", "create", "Home Assistant", "--priority", "HIGH").removesuffix("\n")
    home.configure(require_keys=True)
    with pytest.raises(openai.AuthenticationError, match="require_keys"):
        home.openai.models.list()
    assert home.openai.with_options(api_key=key).models.list().data[0].id == "tiny"
    assert anthropic.Anthropic(base_url=home.url, api_key=key).models.list().data[0].id == "tiny"

    listing = home.run("key", "list", "--json")
    assert [(k["name"], k["priority"]) for k in json.loads(listing)] == [("Home Assistant", "high")]
    assert key not in listing + home.log and key.encode() not in on_disk(home)

    home.run("key", "revoke", " home  assistant")
    home.configure(require_keys=False)
    for headers in (bearer(key), {"x-api-key": key}, bearer(home.token) | {"x-api-key": key}):
        assert "revoked" in error_of(home.http.get("/v1/models", headers=headers), 401)["message"]
    assert home.get("/keys") == []
    assert new_key(home, "Home Assistant") != key


@pytest.mark.parametrize("dummy", ["Bearer", "Bearer none", "Bearer rk-0123", b"Bearer \xff"])
def test_a_dummy_key_is_the_same_as_none(home, dummy):
    headers = {"Authorization": dummy}
    assert home.http.get("/v1/models", headers=headers).is_success
    error_of(home.http.get("/v1/models", headers=headers | {"Host": "ai.example.org"}), 403)


def test_a_key_counts_as_people_paste_it(home):
    key = new_key(home, "app")
    home.configure(require_keys=True)
    for headers in (
        {"Authorization": f"bearer   {key}"},
        bearer(f"Bearer {key}"),
        bearer("dummy") | {"X-Api-Key": key},
    ):
        assert home.http.get("/v1/models", headers=headers).is_success


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Tom\u2019s phone", "Tom's phone"), ("\u0938\u0939\u093e\u092f\u0915",) * 2],
)
def test_a_name_counts_as_people_type_it(home, typed, name):
    new_key(home, typed)
    assert [key["name"] for key in home.get("/keys")] == [name]
    assert home.admin.delete(f"/keys/{typed}").is_success


def test_a_leaked_key_is_revoked_without_its_name(home):
    leaked = new_key(home, "app")
    assert home.admin.delete(f"/keys/{leaked}").is_success
    error_of(home.http.get("/v1/models", headers=bearer(leaked)), 401)
    successor = new_key(home, "app")
    assert home.admin.delete(f"/keys/{leaked}").is_success
    assert [key["hint"] for key in home.get("/keys")] == [successor[:7]]


def test_only_an_owners_key_manages_models(home):
    app, owner = bearer(new_key(home, "app")), bearer(new_key(home, "Open WebUI", owner=True))
    body = {"source": "tiny", "destination": "twin"}
    assert home.http.post("/api/copy", json=body, headers=app).status_code == 403
    assert home.http.post("/api/copy", json=body, headers=owner).is_success
    assert home.http.delete("/admin/api/models/twin", headers=owner).is_success


def test_use_is_counted_in_memory_and_outlasts_a_restart(home):
    headers = bearer(new_key(home, "counted"))
    before = on_disk(home)
    replies = [home.http.post("/v1/completions", json=HELLO, headers=headers) for _ in range(2)]
    (key,) = eventually(lambda: [key for key in home.get("/keys") if key["requests"] == 2])
    assert key["prompt_tokens"] == sum(reply.json()["usage"]["prompt_tokens"] for reply in replies)
    assert key["completion_tokens"] == 8 and key["last_used"] >= key["added"]
    assert on_disk(home) == before

    revoked = new_key(home, "revoked")
    home.admin.delete("/keys/revoked")
    home.restart()
    assert home.get("/keys") == [key]
    error_of(home.http.get("/v1/models", headers=bearer(revoked)), 401)


def test_a_request_has_its_keys_priority_and_ends_with_its_key(home, endless_file):
    home.add("endless", endless_file, context=200_000)
    headers = bearer(new_key(home, "archive"))
    assert home.admin.patch("/keys/Archive", json={"priority": " Low"}).json()["priority"] == "low"
    body = HELLO | {"model": "endless", "max_tokens": 10**6, "stream": True}
    with home.http.stream("POST", "/v1/completions", json=body, headers=headers) as response:
        assert [(r["app"], r["priority"]) for r in home.get("/requests")] == [("archive", "low")]
        home.admin.delete("/keys/archive")
        assert b"revoked" in response.read()[-400:]
    home.admin.delete("/models/endless")


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({"name": " TAKEN "}, 409, "name"),
        *(({"name": name}, 400, "name") for name in ("", "..", "a/b", "<b>", "a\x1b", "x" * 65)),
        ({"name": "a", "priority": "urgent"}, 400, "priority"),
        ({}, 400, "name"),
    ],
)
def test_a_bad_key_is_not_made(home, body, status, param):
    new_key(home, "taken")
    assert error_of(home.admin.post("/keys", json=body), status)["param"] == param
    assert [key["name"] for key in home.get("/keys")] == ["taken"]
