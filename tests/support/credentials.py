"""Getting in as an app, or as the owner's browser."""

import httpx

PASSWORD = "correct horse battery"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def new_key(daemon, name, **fields):
    return daemon.admin.post("/keys", json={"name": name} | fields).raise_for_status().json()["key"]


def new_link(daemon):
    return daemon.admin.post("/link").raise_for_status().json()["url"].partition("#")[2]


def browser(daemon, **headers):
    """It keeps its cookies. There is no TLS here, and loading certificates is slow."""
    return httpx.Client(
        base_url=daemon.url, headers=headers, timeout=120, trust_env=False, verify=False
    )


def logged_in(daemon, password=None):
    """With no `password`, it sets PASSWORD first. It sends what the panel's pages send."""
    client = browser(daemon, Origin=daemon.url)
    if password:
        response = client.post("/admin/api/login", json={"password": password})
    else:
        body = {"password": PASSWORD, "link": new_link(daemon)}
        response = client.post("/admin/api/password", json=body)
    client.headers["X-CSRF-Token"] = response.raise_for_status().json()["csrf_token"]
    return client


def signed_on(daemon):
    """A browser that has been to the single sign-on provider and back."""
    client, address = browser(daemon), "/admin/api/oidc/start"
    for _ in range(3):
        address = client.get(address).headers["location"]
    return client
