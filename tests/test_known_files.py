"""Unchanged files are known without being read, and a replaced one never is."""

import os
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import manyshot
from manyshot.core import items as item_module
from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.images.ranges import on_ranges
from manyshot.inputs.tree import StoredMember
from manyshot.store import known_files
from manyshot.store.known_files import KnownFiles

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Files are read every time.")


def much_later():
    return time.time_ns() + 10**10


def overwrite(path, data):
    """With its times put back, as `cp -p` does, and in a later tick of the system's clock."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def known(store):
    return KnownFiles(store, much_later)


@pytest.fixture
def pair(tmp_path, known):
    """Two known files of one size and mtime."""
    paths = [tmp_path / "a.jpg", tmp_path / "b.jpg"]
    for path in paths:
        path.write_bytes(path.name.encode())
        os.utime(path, ns=(1, 1))
    known.identify([Item(path) for path in paths])
    return paths


def recalled(known, item):
    known.recall([copy := replace(item)])
    return (copy.key, copy.digest) if copy.is_hashed else None


def hashes(item):
    return replace(item).key, replace(item).digest


def test_an_unchanged_file_is_not_opened(known, pair, monkeypatch):
    expected, items = [hashes(Item(path)) for path in pair * 2], [Item(p) for p in pair * 2]
    monkeypatch.setattr(Item, "open", None)
    known.identify(items)
    assert [(item.key, item.digest) for item in items] == expected


def test_a_replacement_of_the_same_size_and_mtime_is_read(known, pair):
    overwrite(pair[0], b"other")
    known.identify([item := Item(pair[0])])
    assert item.key == Item(b"other").key


def test_files_that_swap_names_are_read(known, pair):
    first, second = pair
    spare = first.rename(first.with_name("spare"))
    second.rename(first)
    spare.rename(second)
    known.identify(items := [Item(first), Item(second)])
    assert [item.key for item in items] == [Item(b"b.jpg").key, Item(b"a.jpg").key]


def test_a_link_follows_its_new_target(known, pair, tmp_path):
    for target in pair:
        (link := tmp_path / "link.jpg").unlink(missing_ok=True)
        link.symlink_to(target)
        known.identify([Item(link)])
        assert recalled(known, Item(link)) == hashes(Item(target))


def test_each_way_to_show_a_file_keeps_its_own_key(known, tmp_path):
    Image.fromarray(np.arange(64, dtype=np.uint16).reshape(8, 8)).save(path := tmp_path / "a.png")
    plain, box = Item(path), Box(0, 0, 4, 4)
    ways = [
        plain,
        *(replace(plain, bands=(band,)) for band in (1, 2)),
        *(on_ranges(plain, (0, white)) for white in (50, 60)),
        *(replace(plain, part=Part(kind, box)) for kind in (Kind.BOX, Kind.TILE)),
    ]
    for item in ways:
        assert not recalled(known, item)
        known.identify([replace(item)])
    assert [recalled(known, item) for item in ways] == [*map(hashes, ways)]
    assert len({*map(hashes, ways)}) == len(ways)


def test_members_follow_their_archive(known, tmp_path):
    def archive(*contents):
        with zipfile.ZipFile(tmp_path / "new.zip", "w") as file:
            for name, content in zip("ab", contents, strict=True):
                file.writestr(name, content)
        return (tmp_path / "new.zip").read_bytes()

    (path := tmp_path / "photos.zip").touch()
    members = [Item(StoredMember(path, name)) for name in "ab"]
    for contents in ((b"cat", b"dog"), (b"dog", b"fox")):
        overwrite(path, archive(*contents))
        os.utime(path, ns=(1, 1))
        known.identify([*map(replace, members)])
        assert [recalled(known, m) for m in members] == [hashes(Item(c)) for c in contents]


def test_a_file_that_has_just_changed_is_not_remembered(store, known, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(b"young")
    KnownFiles(store, lambda: path.stat().st_ctime_ns + 10**9).identify([Item(path)])
    assert not recalled(known, Item(path))


def test_a_coarse_clock_is_not_trusted(known, tmp_path, monkeypatch):
    def in_seconds(path):
        return os.stat_result(tuple(os.lstat(path)), {"st_mtime_ns": 10**9, "st_ctime_ns": 10**9})

    (path := tmp_path / "a.jpg").write_bytes(b"on a card")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", in_seconds)
        known.identify([item := Item(path)])
        assert item.is_hashed
        assert not recalled(known, item)


def test_a_link_that_moves_during_the_reading_is_not_remembered(known, pair, monkeypatch):
    def point_to(target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    link, hash_of = pair[0].with_name("link.jpg"), Item._hash
    point_to(pair[0])
    with monkeypatch.context() as patch:
        patch.setattr(Item, "_hash", lambda item: point_to(pair[1]) or hash_of(item))
        known.identify([Item(link)])
    point_to(pair[0])
    assert not recalled(known, Item(link))


@pytest.mark.parametrize("early", ["key", "digest"])
def test_a_hash_from_before_a_change_is_not_remembered(known, pair, early):
    getattr(item := Item(pair[0]), early)
    overwrite(pair[0], b"other")
    known.identify([item])
    assert not recalled(known, item)


def test_a_damaged_record_is_made_again(store, known, pair):
    with store.writing() as connection:
        connection.execute("UPDATE files SET hashes = zeroblob(length(hashes))")
    assert not recalled(known, Item(pair[0]))
    known.identify([Item(pair[0])])
    assert recalled(known, Item(pair[0])) == hashes(Item(pair[0]))


def test_a_file_that_is_gone_is_unreadable(known, pair):
    pair[0].unlink()
    known.identify([item := Item(pair[0])])
    with pytest.raises(UnreadableImage, match="No such file"):
        _ = item.key


@pytest.fixture
def local(pets, tiny_models, monkeypatch):
    monkeypatch.setattr(known_files, "_NANOSECONDS_TO_SETTLE", 0)
    return {"model": f"local:{tiny_models / 'vit'}", "progress": False}


@pytest.mark.parametrize(
    ("job", "source"),
    [(manyshot.label, "images"), (manyshot.evaluate, "truth.csv"), (manyshot.evaluate, None)],
)
def test_a_second_job_hashes_no_example_or_image(job, source, local, monkeypatch):
    first = job(source, "examples", **local).table
    hashed, digest = list[str](), item_module._file_digest
    monkeypatch.setattr(item_module, "_file_digest", lambda f: hashed.append(f.name) or digest(f))
    assert job(source, "examples", **local).table.equals(first)
    assert not [name for name in hashed if str(name).endswith(".png")]


def test_an_example_that_was_damaged_is_always_left_out(pets, local, caplog):
    manyshot.label("images", "examples", **local)
    overwrite(pets.examples / "cat" / "0.png", b"words")
    for _ in range(2):
        caplog.clear()
        manyshot.label("examples", "examples", **local)  # As an image, it becomes known.
        assert "Left out 1 unreadable examples" in caplog.text
