"""Whoever was shut out stays out, whatever happens to the database or its disk."""

import resource
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.credentials import PASSWORD, bearer, browser, logged_in, new_key, new_link
from tests.support.daemon import Daemon, error_of, eventually
from tests.support.small_disk import daemon_on_a_small_disk, fill

pytestmark = pytest.mark.usefixtures("noon")

NEW_PASSWORD = "another horse entirely"


class Intruder:
    """Holds one of each way in."""

    def __init__(self, daemon):
        self._daemon = daemon
        daemon.configure(allowed_origins="https://chat.example.org")
        self._key, self._owners_key = new_key(daemon, "leaked"), new_key(daemon, "kept")
        self._cookie = f"rockling_login={logged_in(daemon).cookies['rockling_login']}"
        self._link = new_link(daemon)
        self._file = daemon.get("/backup")

    def shut_out(self):
        """Returns the answers."""
        admin, rules = self._daemon.admin, {"require_keys": True, "allowed_origins": None}
        return [
            admin.delete("/keys/leaked"),
            admin.patch("/config", json={"settings": rules}),
            self._post("password", link=self._link, password=NEW_PASSWORD),
        ]

    def check_is_out(self):
        daemon = self._daemon
        assert "revoked" in daemon.http.get("/v1/models", headers=bearer(self._key)).text
        error_of(daemon.http.get("/v1/models"), 401)
        assert daemon.get("/config")["allowed_origins"] == []
        error_of(browser(daemon, Cookie=self._cookie).get("/admin/api/keys"), 401)
        error_of(self._post("password", link=self._link, password=PASSWORD), 403)
        error_of(self._post("login", password=PASSWORD), 401)
        assert self._post("login", password=NEW_PASSWORD).is_success
        assert daemon.http.get("/v1/models", headers=bearer(self._owners_key)).is_success

    def check_a_restore_revives_no_key(self):
        self._daemon.admin.post("/restore", json=self._file).raise_for_status()
        error_of(self._daemon.http.get("/v1/models", headers=bearer(self._key)), 401)

    def _post(self, route, **body):
        return browser(self._daemon).post(f"/admin/api/{route}", json=body)


def zero_a_sector(path, offset=512):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(512))


def lose_the_log(home):
    zero_a_sector(home / "rockling.db-wal", 0)


def garble(home):
    (home / "rockling.db-wal").unlink()
    zero_a_sector(home / "rockling.db", 0)


def lose_nearly_all(home):
    garble(home)
    shutil.rmtree(home / "backups")
    zero_a_sector(home / "safety-copy.1", 0)


def notice(daemon):
    return daemon.spawn("doctor").communicate()[0].count("The database was damaged")


def back_up_now(daemon, path):
    """As the hourly backup does."""
    with closing(sqlite3.connect(daemon.home / "rockling.db")) as database:
        path.write_bytes(database.serialize())


def as_the_first_release_wrote_it(home):
    for copy in home.glob("safety-copy.*"):
        copy.unlink()
    for path in home.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(
                "DELETE FROM config WHERE name = '(clock)';"
                "PRAGMA user_version=0; PRAGMA application_id=0"
            )


@pytest.mark.parametrize("mishap", [lose_the_log, garble, lose_nearly_all])
def test_damage_lets_nobody_back_in_and_is_told(daemon, mishap):
    intruder = Intruder(daemon)
    daemon.restart()
    assert all(answer.is_success for answer in intruder.shut_out())
    daemon.kill()
    mishap(daemon.home)
    daemon.start()
    intruder.check_is_out()
    assert notice(daemon) == 1
    intruder.check_a_restore_revives_no_key()


def test_a_backup_that_is_ahead_of_the_database_takes_its_place(daemon, tiny_file):
    daemon.add("tiny", tiny_file)
    daemon.restart()
    daemon.set("tiny", max_tokens=5)
    back_up_now(daemon, next(daemon.home.glob("backups/daily-*")))
    daemon.kill()
    zero_a_sector(daemon.home / "rockling.db-wal", 0)
    daemon.start()
    assert daemon.get("/models/tiny")["settings"]["max_tokens"] == 5
    assert "lost its latest changes" in daemon.log


def test_the_first_releases_home_is_protected_from_its_first_start(daemon):
    intruder = Intruder(daemon)
    back_up_now(daemon, before := daemon.home / "before.db")
    intruder.shut_out()
    daemon.stop()
    as_the_first_release_wrote_it(daemon.home)
    (backup,) = daemon.home.glob("backups/*.db")
    content = backup.read_bytes()

    daemon.start()
    assert not (daemon.home / "damaged").exists()
    eventually(lambda: len(list(daemon.home.glob("backups/*.db"))) == 2)
    assert content in [file.read_bytes() for file in daemon.home.glob("backups/*.db")]
    daemon.kill()
    for file in (*daemon.home.glob("backups/*"), *daemon.home.glob("rockling.db*")):
        file.unlink()
    before.rename(backup)
    daemon.start()
    intruder.check_is_out()


@pytest.mark.parametrize("is_first_release", [True, False])
def test_a_home_copied_over_a_fresh_install_arrives_whole(daemon, tmp_path, is_first_release):
    intruder = Intruder(daemon)
    intruder.shut_out()
    daemon.stop()
    if is_first_release:
        as_the_first_release_wrote_it(daemon.home)
    (backup,) = daemon.home.glob("backups/*.db")
    backup.rename(backup.with_name("daily-2020-01-01.db"))
    with Daemon(tmp_path / "fresh") as fresh:
        for count in range(1, 30):
            fresh.configure(max_tools=count)
    shutil.copytree(daemon.home, fresh.home, dirs_exist_ok=True)
    shutil.rmtree(daemon.home)
    fresh.home.rename(daemon.home)

    daemon.start()
    intruder.check_is_out()
    assert not (daemon.home / "damaged").exists()


def test_a_revocation_that_the_first_release_lost_is_found_in_its_backup(daemon):
    intruder = Intruder(daemon)
    daemon.stop()
    before = (daemon.home / "rockling.db").read_bytes()
    daemon.start()
    intruder.shut_out()
    daemon.stop()
    (daemon.home / "rockling.db").write_bytes(before)
    as_the_first_release_wrote_it(daemon.home)
    daemon.start()
    intruder.check_is_out()


def test_a_full_disk_keeps_nobody_in_even_across_a_restart(tmp_path):
    with daemon_on_a_small_disk(tmp_path) as daemon:
        intruder = Intruder(daemon)
        fill(daemon.home)
        assert all(answer.is_success for answer in intruder.shut_out())
        error_of(daemon.admin.post("/keys", json={"name": "more"}), 507)
        intruder.check_is_out()
        daemon.kill()
        filler = fill(daemon.home)
        daemon.start()
        intruder.check_is_out()

        filler.unlink()
        daemon.stop()
        for copy in daemon.home.glob("safety-copy.*"):  # The database has caught up.
            copy.unlink()
        daemon.start()
        intruder.check_is_out()
        assert not (daemon.home / "damaged").exists()


def test_when_nothing_can_be_written_it_takes_effect_and_the_owner_is_told(daemon):
    intruder = Intruder(daemon)
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    for answer in intruder.shut_out():
        assert "in effect, but a restart would undo it" in error_of(answer, 507)["message"]
    intruder.check_is_out()

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    eventually(lambda: b'"revoked":true' in (daemon.home / "safety-copy.2").read_bytes())
    daemon.kill()
    daemon.start()
    intruder.check_is_out()


def test_a_secret_that_was_removed_leaves_the_safety_copy(home):
    home.configure(oidc_client_secret="s3cret" * 2000)
    home.configure(oidc_client_secret=None)
    copies = list(home.home.glob("safety-copy.*"))
    assert [copy.stat().st_mode & 0o777 for copy in copies] == [0o600] * 2
    assert not any(b"s3cret" in copy.read_bytes() for copy in copies)
