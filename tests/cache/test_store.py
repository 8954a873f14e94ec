"""The folder of the disk cache, and its command."""

import errno
import os
import sys
from pathlib import Path

import pytest

from gpukern.__main__ import main
from gpukern.cache import keys, store

A, B = keys.digest(b"a"), keys.digest(b"b")

posix = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions are missing")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKERN_CACHE_DIR", str(tmp_path / "cache"))
    return Path(store.folder())


def test_every_cut_and_every_changed_byte_is_a_miss(folder):
    store.write(A, b"contents")
    assert store.read(A) == b"contents"
    whole = (folder / A).read_bytes()
    cuts = [whole[:length] for length in range(len(whole))]
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (*cuts, *flips, whole + b"\0", bytes(len(whole))):
        (folder / A).write_bytes(damaged)
        assert store.read(A) is None


@posix
@pytest.mark.parametrize("kind", ["another key's", "link", "pipe", "folder", "writable by all"])
def test_a_foreign_entry_is_a_miss(folder, kind):
    store.write(A, b"a")
    store.write(B, b"b")
    path, aside = folder / A, folder / "aside"
    path.rename(aside)
    {
        "another key's": lambda: (folder / B).rename(path),
        "link": lambda: path.symlink_to(aside),
        "pipe": lambda: os.mkfifo(path),
        "folder": path.mkdir,
        "writable by all": lambda: aside.rename(path).chmod(0o666),
    }[kind]()
    assert store.fetch(A, lambda: b"made") == b"made"
    assert not list(folder.glob(f"{A}.*"))


@posix
def test_the_folder_is_private(folder, monkeypatch, capsys):
    store.write(A, b"a")
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / A)] == [0o700, 0o600]
    folder.chmod(0o777)
    store.write(B, b"b")
    assert not (folder / B).exists()
    main(["cache", "info"])
    assert "another user owns that folder, or may write to it" in capsys.readouterr().out
    monkeypatch.setattr(store, "folder", lambda: str(folder))
    assert store.read(A) == b"a"
    monkeypatch.setattr(store, "_USER", os.getuid() + 1)
    assert store.read(A) is None


def test_a_full_disk_or_an_impossible_folder_costs_only_speed(folder, monkeypatch, tmp_path):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert store.fetch(A, lambda: b"made") == b"made"
    assert store.usage() == (0, 0)
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPUKERN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert store.fetch(A, lambda: b"made") == b"made"


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setenv("GPUKERN_CACHE_MB", "1")
    names = [keys.digest(bytes(number)) for number in range(200)]
    store.write(A, b"used")
    for number, name in enumerate(names):
        store.write(name, bytes(20_000))
        os.utime(folder / name, (number, number))
        assert store.read(A) == b"used"
        assert store.usage()[1] <= 1 << 20
    assert store.read(names[0]) is None
    assert all(map(store.read, names[-30:]))
    store.write(B, bytes(1 << 19))
    assert store.read(B) is None


def test_settings(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUKERN_CACHE_MB", "0")
    assert store.fetch(A, lambda: b"made") == b"made"
    assert not folder.parent.exists()
    monkeypatch.setenv("GPUKERN_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="GPUKERN_CACHE_MB must be a whole number of megabytes"):
        store.read(A)


def test_the_default_folder(monkeypatch, tmp_path):
    import platformdirs

    monkeypatch.delenv("GPUKERN_CACHE_DIR")
    monkeypatch.setattr(store, "_default_root", store._default_root.__wrapped__)
    for home in (str(tmp_path), ""):
        monkeypatch.setenv("XDG_CACHE_HOME", home)
        assert Path(store.folder()).parent == platformdirs.user_cache_path("gpukern", False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "platformdirs", None)
        assert store.folder() is None


def test_the_command(folder, capsys):
    store.write(A, bytes(1 << 20))
    store.write(B, b"b")
    (folder / "notes.txt").touch()
    assert main(["cache", "info"]) == 0
    assert capsys.readouterr().out == f"{folder}\n2 entries, 1.0 MiB of at most 512 MiB\n"
    assert main(["cache", "clear"]) == 0
    assert capsys.readouterr().out == f"Removed 2 entries, 1.0 MiB from {folder}\n"
    assert store.read(A) is None
    assert (folder / "notes.txt").exists()
