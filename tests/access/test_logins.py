import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from ipaddress import ip_address

import pytest

from appliance.access.password import Throttle
from appliance.core.errors import BusyError
from tests.support.credentials import PASSWORD, browser, logged_in, new_link
from tests.support.daemon import error_of


def set_password(daemon, **body):
    return browser(daemon).post("/admin/api/password", json={"password": PASSWORD} | body)


def log_in(daemon, password, **headers):
    return browser(daemon, **headers).post("/admin/api/login", json={"password": password})


def is_in(client):
    return client.get("/admin/api/keys").is_success


def test_nobody_gets_in_before_the_link_is_used(daemon):
    assert daemon.http.get("/admin/api/login").json()["has_password"] is False
    assert "admin-link" in error_of(log_in(daemon, ""), 401)["message"]
    for body, status in (({}, 400), ({"link": ""}, 403), ({"current": ""}, 403)):
        error_of(set_password(daemon, **body), status)

    url = daemon.run("admin-link").removesuffix("\n")
    assert url.startswith(f"{daemon.url}/admin/setup#")
    assert error_of(set_password(daemon, link=url, password="short"), 400)["param"] == "password"
    assert set_password(daemon, link=f" {url} ").json()["logged_in"]
    assert is_in(logged_in(daemon, PASSWORD))
    kept = (
        b"".join(path.read_bytes() for path in daemon.home.glob("rockling.db*"))
        + daemon.log.encode()
    )
    assert b"$argon2id$" in kept
    assert PASSWORD.encode() not in kept and url.partition("#")[2].encode() not in kept


def test_only_the_newest_link_works_and_only_once(home):
    replaced, link = new_link(home), new_link(home)
    assert error_of(set_password(home, link=replaced), 403)["param"] == "link"
    with ThreadPoolExecutor(3) as pool:
        statuses = pool.map(lambda _: set_password(home, link=link).status_code, range(3))
    assert sorted(statuses) == [200, 403, 403]


def test_a_new_password_ends_the_old_one_and_its_logins(home):
    earlier = logged_in(home)
    assert error_of(set_password(home, current="wrong"), 403)["param"] == "current"
    assert is_in(earlier)
    assert set_password(home, current=PASSWORD, password="cr\u00e8me br\u00fbl\u00e9e").is_success
    assert not is_in(earlier)
    error_of(log_in(home, PASSWORD), 401)
    assert log_in(home, "cre\u0300me bru\u0302le\u0301e ").is_success


def test_logins_are_listed_and_ended(home):
    laptop, phone = logged_in(home), logged_in(home, PASSWORD)
    listed = laptop.get("/admin/api/logins").json()
    assert [login["current"] for login in listed] == [False, True]
    assert not is_in(browser(home, Cookie=f"rockling_login={listed[0]['id']}"))
    assert laptop.delete(f"/admin/api/logins/{listed[0]['id']}").is_success
    assert not is_in(phone)

    copied = browser(home, Cookie=f"rockling_login={laptop.cookies['rockling_login']}")
    assert is_in(copied)
    assert laptop.delete("/admin/api/login").is_success
    assert not laptop.cookies and not is_in(copied)


def test_logins_outlast_a_restart_but_not_their_time(home):
    stale, fresh = logged_in(home), logged_in(home, PASSWORD)
    link, stale_id = new_link(home), home.get("/logins")[1]["id"]
    home.stop()
    with closing(sqlite3.connect(home.home / "rockling.db")) as database, database:
        database.execute("UPDATE login SET expires = expires - 30 * 86400 WHERE id = ?", [stale_id])
        database.execute("UPDATE password SET link_expires = link_expires - 86400")
    home.start()
    for client, expected in ((stale, False), (fresh, True)):
        assert (
            is_in(browser(home, Cookie=f"rockling_login={client.cookies['rockling_login']}"))
            == expected
        )
    error_of(set_password(home, link=link), 403)


def test_the_cookie_is_hidden_from_scripts_and_kept_to_tls_where_there_is_any(home):
    def flags(response):
        return {part.strip().lower() for part in response.headers["set-cookie"].split(";")}

    plain = flags(set_password(home, link=new_link(home)))
    assert {"httponly", "samesite=lax"} <= plain and "secure" not in plain
    proxied = {"Host": "ai.example.org", "Origin": "https://ai.example.org"}
    assert "allowed_hosts" in error_of(log_in(home, PASSWORD, **proxied), 403)["message"]
    home.configure(allowed_hosts="ai.example.org")
    assert "secure" in flags(log_in(home, PASSWORD, **proxied))


def test_a_login_counts_as_a_key_on_the_panels_own_pages(home):
    owner, other = logged_in(home), logged_in(home, PASSWORD)
    home.configure(require_keys=True)
    body = {"model": "tiny"}
    assert owner.post("/api/show", json=body).is_success
    for forged in (
        {"Origin": "http://localhost:3000"},
        {"X-CSRF-Token": other.headers["X-CSRF-Token"]},
    ):
        assert owner.post("/api/show", json=body, headers=forged).status_code == 401
    del owner.headers["Origin"]
    embedded = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}
    error_of(owner.get("/admin/api/keys", headers=embedded), 403)


def test_a_stranger_who_guesses_is_slowed_and_the_household_is_not(home):
    logged_in(home)
    home.configure(trusted_proxies="127.0.0.1")

    def guess(number):
        return log_in(home, "guess", **{"X-Forwarded-For": f"203.0.113.{number}"})

    with ThreadPoolExecutor(7) as pool:
        guesses = sorted(pool.map(guess, range(7)), key=lambda response: response.status_code)
    assert [response.status_code for response in guesses[:5]] == [401] * 5
    assert "admin-link" in error_of(guesses[-1], 429)["message"]
    assert int(guesses[-1].headers["retry-after"]) > 0
    assert "A wrong password came from 203.0.113." in home.log
    assert log_in(home, PASSWORD).is_success


def test_a_stranger_cannot_send_megabytes(home):
    error_of(log_in(home, "x" * 40_000), 413)


def test_the_wait_doubles_to_a_limit_and_a_right_password_ends_it():
    now, waits, client = 0, [], ip_address("192.168.1.9")
    throttle = Throttle(lambda: now)
    while len(waits) < 10:
        try:
            throttle.attempt(client)
        except BusyError as error:
            waits.append(error.retry_after)
            now += error.retry_after
    assert waits == [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]
    throttle.attempt(client)
    throttle.reset(client)
    throttle.attempt(client)


def test_changing_addresses_at_home_gains_few_guesses():
    throttle = Throttle(lambda: 0)
    for number in range(50):
        throttle.attempt(ip_address("fd00::1") + number)
    with pytest.raises(BusyError):
        throttle.attempt(ip_address("fd00::ffff"))
