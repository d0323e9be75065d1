"""The database's backups, and what happens when it is damaged, older or newer."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import date

import pytest

from appliance.board.checks.storage import check_backups, check_database
from appliance.board.findings import CheckContext
from appliance.core.errors import RocklingError
from appliance.core.home import DAMAGE_DAYS, DAMAGE_NOTE, Home
from appliance.store import database as store
from appliance.store.config import Configuration
from appliance.store.database import Database
from tests.support.daemon import Daemon, eventually

pytestmark = pytest.mark.usefixtures("noon")

PAGE = 4096


def visit(path, **changes):
    """Open the database as the daemon does, change settings, back it up, and return them."""

    async def work():
        with closing(Database(path)) as database:
            config = Configuration(database)
            await config.change(changes)
            await database.back_up()
            return config.current

    return asyncio.run(work())


def judge(check, path):
    return check(CheckContext(Home(path.parent, path.parent), False, list))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    visit(home / "rockling.db", max_tools=7, allowed_hosts="one.example.org")
    return home


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "home") / "rockling.db"


def backups_of(path):
    return sorted((path.parent / "backups").iterdir())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _: b"",
        lambda data: b"x" * len(data),
        lambda data: data[: len(data) // 2],
        lambda data: data[:PAGE] + bytes(len(data) - PAGE),
        lambda data: data.replace(b'["one.', b'["one"'),
        lambda data: data.replace(b"one.example", b"one.\xffxample"),
        lambda data: data.replace(b"CREATE TABLE model", b"CRE\xffTE TABLE model"),
        lambda data: data.replace(b"0001", b"0z01"),
    ],
    ids=["empty", "foreign", "cut", "zeroed", "json", "text", "schema", "version"],
)
def test_a_damaged_database_is_set_aside_and_the_backup_restored(path, spoil):
    path.write_bytes(spoiled := spoil(path.read_bytes()))
    assert visit(path).allowed_hosts == ("one.example.org",)
    (kept,) = path.parent.glob("damaged/*/rockling.db")
    assert kept.read_bytes() == spoiled
    assert f"The backup of {date.today()}" in judge(check_database, path).message


def test_a_sound_database_is_left_alone(path):
    assert visit(path).max_tools == 7
    assert judge(check_database, path) is None
    assert judge(check_backups, path).level == "ok"


def test_a_damaged_backup_is_passed_over(path):
    (today,) = backups_of(path)
    shutil.copy(today, today.with_name("daily-2001-01-01.db"))
    today.write_bytes(today.read_bytes()[:PAGE])
    path.unlink()
    assert visit(path).max_tools == 7


def test_without_a_backup_only_the_safety_copy_is_left_and_it_says_so_for_a_while(path):
    shutil.rmtree(path.parent / "backups")
    assert judge(check_backups, path).level == "warning"
    path.write_bytes(b"x" * PAGE)
    assert visit(path).max_tools == 7
    assert "No backup was usable" in judge(check_database, path).message
    (folder,) = path.parent.glob("damaged/*")
    os.utime(folder / DAMAGE_NOTE, (0, 0))  # As if the board had booted in the past.
    (folder / DAMAGE_DAYS).write_text("\n".join(f"2001-01-{day:02}" for day in range(1, 15)))
    assert judge(check_database, path)
    visit(path)
    assert judge(check_database, path) is None
    (folder / DAMAGE_DAYS).unlink()  # The first release's notes go by their age.
    assert judge(check_database, path) is None


def test_with_no_copy_of_any_kind_it_starts_afresh_and_says_so(path):
    shutil.rmtree(path.parent / "backups")
    for copy in path.parent.glob("safety-copy.*"):
        copy.write_bytes(copy.read_bytes().replace(b"one.example", b"two.example"))
    path.write_bytes(b"x" * PAGE)
    assert visit(path).allowed_hosts == ()
    assert "lost, even to keys" in judge(check_database, path).message


def test_a_locked_database_is_not_taken_for_a_damaged_one(path, monkeypatch):
    monkeypatch.setattr(store, "_open", lambda path: sqlite3.connect(path, timeout=0))
    with closing(sqlite3.connect(path)) as other:
        other.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE")
        with pytest.raises(RocklingError, match="locked"):
            Database(path)
    assert judge(check_database, path) is None


def test_seven_days_are_kept_and_a_clock_set_back_loses_nothing(path):
    (today,) = backups_of(path)
    for day in range(1, 10):
        shutil.copy(today, today.with_name(f"daily-2999-01-0{day}.db"))
    visit(path, max_tools=8)
    assert backups_of(path)[0] == today
    assert [file.stem[-1] for file in backups_of(path)[1:]] == list("456789")
    assert today.stat().st_mode & 0o777 == 0o600
    for file in backups_of(path)[1:]:
        os.utime(file, (2**33, 2**33))
    assert f"backed up on {date.today()}" in judge(check_backups, path).message
    for copy in path.parent.glob("safety-copy.*"):
        copy.unlink()
    path.unlink()
    assert visit(path).max_tools == 8


def test_a_backup_is_written_again_only_after_a_change(path):
    async def rewritten(database):
        (today,) = backups_of(path)
        os.utime(today, (0, 0))
        await database.back_up()
        return today.stat().st_mtime > 0

    async def work():
        with closing(Database(path)) as database:
            await database.back_up()
            assert not await rewritten(database)
            assert judge(check_backups, path).level == "warning"
            await Configuration(database).change({"max_tools": 9})
            assert await rewritten(database)

    asyncio.run(work())


def test_an_older_database_is_backed_up_before_its_upgrade(path, monkeypatch):
    found = store.REVISION
    monkeypatch.setattr(store, "REVISION", "9999")
    Database(path).close()
    for daily in path.parent.glob("backups/daily-*"):
        daily.unlink()
    assert [file.name for file in backups_of(path)] == [f"schema-{found}.db"]
    monkeypatch.undo()
    path.unlink()
    assert visit(path).max_tools == 7


def test_a_newer_database_is_refused_untouched(path, tmp_path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = {file: file.read_bytes() for file in (path, *backups_of(path))}
    assert "newer Rockling" in Daemon(tmp_path).refuses("serve", "--port", "0")
    assert {file: file.read_bytes() for file in (path, *backups_of(path))} == before


def test_a_value_that_makes_no_sense_is_named_and_not_backed_up(path, tmp_path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE config SET value = -7 WHERE name = 'max_tools'")
    assert "Move the file aside" in Daemon(tmp_path).refuses("serve", "--port", "0")
    path.unlink()
    assert visit(path).max_tools == 7


def test_damage_under_a_running_daemon_heals_at_the_next_start(daemon, tiny_file):
    daemon.add("kept", tiny_file, max_tokens=5)
    daemon.restart()
    daemon.add("later", tiny_file)
    path = daemon.home / "rockling.db"
    with closing(sqlite3.connect(path)) as other:  # Makes the daemon read the file again.
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with path.open("r+b") as file:
        file.seek(PAGE)
        file.write(bytes(path.stat().st_size - PAGE))

    refusal = daemon.admin.patch("/config", json={"settings": {"max_tools": 7}})
    assert "restores the last backup" in refusal.text
    assert daemon.process.wait(60) == 1
    daemon.start()
    assert daemon.get("/models/kept")["settings"]["max_tokens"] == 5
    eventually(lambda: set(daemon.listed()) == {"kept", "tiny"})  # Found again by its file's name.
    output, _ = daemon.spawn("doctor").communicate()
    assert "The database was damaged" in output
