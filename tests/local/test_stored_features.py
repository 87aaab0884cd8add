"""Features are kept compactly, read in blocks, and the same on every run."""

import sqlite3
import time
import zipfile
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import manyshot
from manyshot.core.errors import ModelError, UnreadableImage
from manyshot.core.items import Item
from manyshot.encoders import images
from manyshot.encoders.presets import encoders_for
from manyshot.inputs.tree import StoredMember
from manyshot.labelers.local import local_labeler
from manyshot.labelers.local.views import unit
from manyshot.store import Store
from manyshot.store.features import Features
from manyshot.store.known_files import KnownFiles
from manyshot.store.migrations import format_3
from manyshot.store.packing import pack, short_hash, unpack
from tests.support import read_rows
from tests.test_store import write_format_1

STAGES = {"fast int8 early": 1536, "fast int8 middle": 1536, "fast int8": 768}


def vectors(count, size):
    """With a huge channel, as real ones have."""
    rows = np.random.default_rng(size).standard_normal((count, size), np.float32)
    rows[:, 5] += 20
    return {f"{number:064}": row for number, row in enumerate(unit(rows))}


def rounded(vector):
    return unpack(enumerate(pack([vector], 8)))[0]


def write_old(folder, rows):
    write_format_1(folder)
    with closing(sqlite3.connect(folder / "store.sqlite")) as connection, connection:
        connection.executemany("INSERT INTO features VALUES (?, ?, ?)", rows)


def as_released(count):
    for name, size in STAGES.items():
        for key, vector in vectors(count, size).items():
            yield name, key, vector.astype("<f4" if size == 768 else "<f2").tobytes()


@pytest.fixture
def vit(tiny_models, store, monkeypatch):
    monkeypatch.setattr(images, "KnownFiles", partial(KnownFiles, clock=lambda: 2 * time.time_ns()))
    return encoders_for(f"local:{tiny_models / 'vit'}", store)


def draw(folder, count):
    for number in range(count):
        Image.new("RGB", (8, 8), (number % 256, number // 256, 0)).save(folder / f"{number}.png")
    return [Item(folder / f"{number}.png") for number in range(count)]


def encoded(encoders, items):
    found = images.encode_images(encoders, items)
    return [str(one) if isinstance(one, UnreadableImage) else one[0].tolist() for one in found]


def test_rounding_is_within_half_a_step_of_each_run():
    (vector,) = vectors(1, 768).values()
    errors = abs(rounded(vector) - vector).reshape(-1, 128)
    assert (errors.max(axis=1) <= np.ptp(vector.reshape(-1, 128), axis=1) / 500).all()


def test_a_vector_is_packed_alike_in_any_company():
    given = [*vectors(2, 768).values(), *vectors(2, 128).values()]
    assert [*pack(given, 8)] == [blob for vector in given for blob in pack([vector], 8)]
    assert not [*pack([], 8)]


def test_the_packed_bytes_never_change():
    (blob,) = pack([np.arange(128, dtype=np.float32) * 2 + np.arange(128) // 127], 8)
    assert blob[:-4] == b"\0\0\0\x3c" + bytes([*range(0, 254, 2), 255, 8])
    assert short_hash("key").hex() == "82af27c64245bfd15a520134b44e6bb1"


def test_vectors_of_any_length_and_width_are_read_together():
    given = [np.full(size, 0.25, np.float32) for size in (1, 128, 100, 256)]
    blobs = {(n, bits): next(pack([v], bits)) for n, v in enumerate(given) for bits in (8, 16, 32)}
    found = unpack(blobs.items())
    assert all(np.array_equal(found[n, bits], given[n]) for n, bits in blobs)


def test_any_damaged_byte_is_noticed():
    (blob,) = pack(vectors(1, 128).values(), 8)
    flipped = [blob[:n] + bytes([blob[n] ^ 1]) + blob[n + 1 :] for n in range(len(blob))]
    assert not unpack(enumerate([*flipped, *(blob[:n] for n in range(len(blob)))]))


def test_features_that_are_not_numbers_are_never_kept(vit):
    with pytest.raises(ModelError, match="not numbers"):
        vit[0].save({"key": np.full(128, np.nan, np.float32)}, "int8")


def test_an_old_store_shrinks_to_under_5000_bytes_an_image(tmp_path):
    write_old(tmp_path, as_released(500))
    with Store(tmp_path) as store:
        for name, size in STAGES.items():
            found = Features(store, name).load(given := vectors(500, size))
            assert max(np.linalg.norm(found[key] - given[key]) for key in given) < 0.015
    assert (tmp_path / "store.sqlite").stat().st_size < 500 * 5000


def test_a_store_that_cannot_be_made_smaller_works_and_is_tried_once(tmp_path, monkeypatch, caplog):
    def unable_to_vacuum(*arguments, **settings):
        connection = connect(*arguments, **settings)
        connection.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_ATTACH))
        return connection

    write_old(tmp_path, as_released(3))
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", unable_to_vacuum)
    for _ in range(2):
        with Store(tmp_path) as store:
            assert len(Features(store, "fast int8").load(vectors(3, 768))) == 3
    assert caplog.text.count("cannot be made smaller") == 1


def test_a_migration_gives_no_damaged_feature_a_checksum(tmp_path):
    (vector,) = vectors(1, 768).values()
    blob = vector.tobytes()
    rows = {"sound": blob, "odd": blob[1:], "half": blob[1536:], "zero": bytes(3072), "": "text!"}
    rows |= {"nan": b"\xff" * 3072, "scale": np.float32(117.3).tobytes()}
    write_old(tmp_path, [("fast int8", *row) for row in rows.items()])
    with Store(tmp_path) as store:
        found = Features(store, "fast int8").load(rows)
    assert (found.keys(), found["scale"]) == ({"sound", "scale"}, np.float32(117.3))


def test_an_interrupted_migration_keeps_the_old_features(tmp_path, monkeypatch):
    def until_the_last_stage(some, bits):
        if len(some[0]) == 768:
            raise KeyboardInterrupt
        return pack(some, bits)

    write_old(tmp_path, rows := [*as_released(3)])
    monkeypatch.setattr(format_3, "pack", until_the_last_stage)
    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        assert connection.execute("SELECT * FROM features").fetchall() == rows


def test_a_second_run_opens_no_file_and_asks_the_store_by_blocks(vit, store, tmp_path, monkeypatch):
    items, statements = draw(tmp_path, 300), []
    first = encoded(vit, items)
    monkeypatch.setattr(Item, "open", None)
    with store.reading() as connection:
        connection.set_trace_callback(statements.append)
    assert encoded(vit, again := [*map(replace, items)]) == first
    assert [item.digest for item in again] == [item.digest for item in items]
    assert len(statements) < 30
    assert images.count_unencoded([(vit, map(replace, items))]) == 0


def test_stored_new_copied_and_unreadable_images_keep_their_order(vit, tmp_path):
    (tmp_path / "text.png").write_text("no image")
    items = [*draw(tmp_path, 200), Item(tmp_path / "text.png"), Item(tmp_path / "gone.png")]
    encoded(vit, items[:150])
    order = np.random.default_rng(0).integers(len(items), size=900)
    mixed = encoded(vit, (replace(items[n]) for n in order))
    plain = encoded(vit, items)
    assert mixed == [plain[n] for n in order]
    assert plain[-2:] == ["not an image in a known format", "No such file or directory"]


def test_a_member_is_read_once_and_keeps_its_hashes(vit, tmp_path, monkeypatch):
    files, reads, read = draw(tmp_path, 20), [], StoredMember.read
    with zipfile.ZipFile(path := tmp_path / "all.zip", "w") as archive:
        for item in files:
            archive.write(item.file, item.file.name)
    monkeypatch.setattr(StoredMember, "read", lambda member: reads.append(1) or read(member))
    for _ in range(2):
        encoded(vit, members := [Item(StoredMember(path, item.file.name)) for item in files])
        assert [(m.key, m.digest) for m in members] == [(f.key, f.digest) for f in files]
    assert len(reads) == len(files)


def test_new_vectors_are_rounded_as_stored_ones_are(vit, tmp_path, monkeypatch):
    tower, (vector,) = vit[0].model.tower, vectors(1, 768).values()
    monkeypatch.setattr(tower, "precision", "int8")
    monkeypatch.setattr(tower, "encode_images", lambda _, stage, alone: {stage: vector[None]})
    monkeypatch.setattr(tower, "encode_texts", lambda _: vector[None])
    items = draw(tmp_path, 1)
    for _ in range(2):
        assert (
            encoded(vit, items)
            == vit[0].encode_texts(["cat"]).tolist()
            == [rounded(vector).tolist()]
        )


def test_a_run_that_is_stopped_early_has_rows(collection, tiny_models, monkeypatch):
    def until_the_hundredth(*given):
        for number, parts in enumerate(images.encode_images(*given)):
            if number == 100:
                raise KeyboardInterrupt
            yield parts

    collection(tests=120)
    monkeypatch.setattr(local_labeler, "encode_images", until_the_hundredth)
    model = f"local:{tiny_models / 'vit'}"
    with suppress(KeyboardInterrupt):
        manyshot.label("images", "examples", output="a.csv", model=model, self_train=False)
    assert [row["status"] for row in read_rows("a.csv")] == ["ok"] * 64 + ["pending"] * 56
