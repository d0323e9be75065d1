"""The one writer of small state files."""

import os

import pytest
from xxhash import xxh3_64_digest

from appliance.core.state_file import read_json, read_sealed, write_json, write_sealed

FORMATS = pytest.mark.parametrize(
    ("write", "read"), [(write_json, read_json), (write_sealed, read_sealed)]
)


def test_the_released_formats_are_read(tmp_path):
    (tmp_path / "plain").write_bytes(data := b'{"a":1}')
    (tmp_path / "sealed").write_bytes(xxh3_64_digest(data) + data)
    assert read_json(tmp_path / "plain", dict[str, int]) == {"a": 1}
    assert read_sealed(tmp_path / "sealed", dict[str, int]) == {"a": 1}


@FORMATS
def test_what_is_missing_cut_or_of_another_type_is_none(tmp_path, write, read):
    file = tmp_path / "state"
    assert read(file, list[int]) is None
    write(file, [1, 2])
    assert read(file, list[int]) == [1, 2]
    assert read(file, str) is None
    file.write_bytes(file.read_bytes()[:-1])
    assert read(file, list[int]) is None


@FORMATS
def test_a_leftover_draft_is_not_written_through(tmp_path, write, read):
    (other := tmp_path / "other").write_text("kept")
    (tmp_path / "state.new").symlink_to(other)
    write(file := tmp_path / "state", 1)
    assert (read(file, int), other.read_text()) == (1, "kept")
    assert file.lstat().st_mode & 0o777 == 0o600


def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path, monkeypatch):
    write_json(file := tmp_path / "state", 1)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        write_json(file, 2)
    assert (read_json(file, int), list(tmp_path.iterdir())) == (1, [file])


def test_a_sealed_file_is_neither_flushed_nor_written_twice(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "fsync")
    write_sealed(file := tmp_path / "state", 1)
    first = file.stat().st_ino
    write_sealed(file, 1)
    assert file.stat().st_ino == first
