"""Logins, links and backups on a board whose wall clock steps."""

import sqlite3
from contextlib import closing
from datetime import date

import pytest

from tests.access.test_oidc import refusal, way_back
from tests.support.clock import Clock
from tests.support.credentials import PASSWORD, bearer, browser, logged_in, new_key, new_link
from tests.support.daemon import Daemon, eventually
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, Provider

pytestmark = pytest.mark.usefixtures("noon")

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


class Board(Daemon):
    def __init__(self, folder):
        self.clock = Clock(folder)
        self._boot_id = folder / "root/proc/sys/kernel/random/boot_id"
        self._boot_id.parent.mkdir(parents=True)
        self._boot_id.write_text("0")
        super().__init__(folder, ROCKLING_SYSROOT=folder / "root", **self.clock.variables)

    def reboot(self, step):
        self.stop()
        self._boot_id.write_text(self._boot_id.read_text() + "0")
        self.clock.step(step)
        self.start()

    def run_for(self, seconds):
        """The kernel's uptime cannot be moved on, so the daemon's note of it is moved back."""
        self.stop()
        with closing(sqlite3.connect(self.home / "rockling.db")) as database, database:
            database.execute(
                "UPDATE config SET value = json_set(value, '$.uptime', "
                "json_extract(value, '$.uptime') - ?) WHERE name = '(clock)'",
                [seconds],
            )
        self.clock.step(seconds)
        self.start()

    def takes(self, link):
        """Without using it up: the password's length is checked after the link."""
        answer = browser(self).post("/admin/api/password", json={"link": link, "password": ""})
        return answer.json()["error"]["param"] == "password"

    def knows(self, client):
        cookie = f"rockling_login={client.cookies['rockling_login']}"
        return browser(self, Cookie=cookie).get("/admin/api/keys").is_success

    def todays_backup(self):
        return self.home / f"backups/daily-{date.fromtimestamp(self.clock.now())}.db"


@pytest.fixture
def board(tmp_path):
    with Board(tmp_path) as board:
        yield board


@pytest.mark.parametrize("step", [2 * YEAR, -HOUR, -5 * YEAR])
def test_a_link_and_a_login_last_their_time_and_no_longer(board, step):
    client, link = logged_in(board), new_link(board)
    board.clock.step(step)
    assert board.knows(client) and board.takes(link)
    (login,) = board.get("/logins")
    assert login["added"] == pytest.approx(board.clock.now(), abs=600)
    assert login["expires"] == pytest.approx(board.clock.now() + 30 * DAY, abs=600)
    board.run_for(DAY - 600)
    assert board.takes(link)
    board.run_for(600)
    assert board.knows(client) and not board.takes(link)
    board.run_for(29 * DAY)
    assert not board.knows(client)


def test_a_board_that_boots_in_the_past_counts_the_time_that_it_was_off(board):
    earlier, old_link = logged_in(board), new_link(board)
    board.reboot(-20 * YEAR)
    assert board.knows(earlier) and board.takes(old_link)
    later = logged_in(board, PASSWORD)
    board.clock.step(20 * YEAR + 2 * DAY)
    assert board.knows(earlier) and board.knows(later) and not board.takes(old_link)

    board.reboot(-20 * YEAR)
    link = new_link(board)
    board.clock.step(20 * YEAR + 29 * DAY)
    assert board.takes(link) and board.knows(later) and not board.knows(earlier)
    board.reboot(HOUR)
    assert board.takes(link)
    board.reboot(DAY)
    assert not board.takes(link)


def test_a_board_that_never_learns_the_time_still_lets_a_link_expire(board):
    link = new_link(board)
    for is_in_time in (True, False):
        board.run_for(13 * HOUR)
        board.reboot(-13 * HOUR)
        assert board.takes(link) == is_in_time


def test_a_keys_last_use_follows_the_clock(board, tiny_file):
    board.add("tiny", tiny_file)
    body = {"model": "tiny", "prompt": "Hello", "max_tokens": 1}
    board.http.post("/v1/completions", json=body, headers=bearer(new_key(board, "app")))
    eventually(lambda: board.get("/keys")[0]["last_used"])
    board.clock.step(2 * YEAR)
    assert board.get("/keys")[0]["last_used"] == pytest.approx(board.clock.now(), abs=600)
    board.reboot(-5 * YEAR)
    assert board.get("/keys")[0]["last_used"] == pytest.approx(board.clock.now(), abs=600)


def test_a_step_neither_ends_nor_prolongs_the_wait_after_wrong_passwords(board):
    def guess():
        return browser(board).post("/admin/api/login", json={"password": "a guess"})

    logged_in(board)
    for step in (2 * YEAR, -5 * YEAR):
        wait = int(eventually(lambda: guess().headers.get("retry-after")))
        board.clock.step(step)
        assert 0 < int(guess().headers["retry-after"]) <= wait


def test_a_sign_in_outlasts_a_step_and_names_a_clock_that_is_wrong(board):
    with Provider() as provider:
        board.configure(
            oidc_issuer=provider.issuer,
            oidc_client_id=CLIENT_ID,
            oidc_client_secret=CLIENT_SECRET,
            oidc_group="admins",
        )
        client = browser(board)
        board.clock.step(-5 * YEAR)
        assert "the board's clock" in refusal(client)
        url = way_back(client)
        board.clock.step(5 * YEAR)
        assert refusal(client, url) is None


def test_backups_from_the_future_neither_outrank_nor_push_out_newer_ones(board, tiny_file):
    board.add("tiny", tiny_file)
    board.clock.step(2 * YEAR)
    eventually(board.todays_backup().exists)
    image = board.todays_backup().read_bytes()
    for day in range(1, 8):
        (board.home / f"backups/daily-2999-01-0{day}.db").write_bytes(image)

    written = []
    for number, step in enumerate((-5 * YEAR, DAY), 1):
        board.set("tiny", max_tokens=number)
        board.clock.step(step)
        written.append(board.todays_backup())
        eventually(written[-1].exists)
    board.stop()
    kept = set(board.home.glob("backups/*"))
    assert len(kept) == 7 and kept >= set(written)
    (board.home / "rockling.db").unlink()
    board.start()
    assert board.get("/models/tiny")["settings"]["max_tokens"] == 2

    board.clock.step(20 * YEAR)
    findings = board.spawn("doctor").communicate()[0]
    assert "The database was damaged" in findings and "can be written" not in findings
