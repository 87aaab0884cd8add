"""Groups: given by `--group-by`, found as bursts, labelled as one, and counted once."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import manyshot
from manyshot.core.items import fingerprint
from manyshot.core.options import ReadSettings
from manyshot.inputs import capture, grouping
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.labelers.local.fitting import with_bursts
from manyshot.labelers.local.views import NAMED
from manyshot.stats.near_copies import group_sizes, with_near_copies
from tests.clips import numbered, write_clip
from tests.local.worlds import World
from tests.loopback import examples, pixel_key, queries
from tests.support import asked, speckled, write_rows
from tests.trust.support import only, truth_of

TEN = "2024-05-01 10:00:00"


def save(path, time=None, camera="A"):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = camera
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 {time}"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    speckled(path).save(path, exif=exif)


def together(items):
    groups = {}
    for item in items:
        groups.setdefault(item.group, set()).add(item.path.stem)
    groups.pop(None, None)
    return sorted("".join(sorted(names)) for names in groups.values())


def labelled(source, by):
    sets = read_labelled(source, ReadSettings(group_by=by, class_level=1))
    return [row.item for one in sets for row in one.rows]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("by", "expected"),
    [("folder", ["a", "bc", "d"]), ("folder:1", ["abc", "d"]), ("2", ["a", "bc", "d"])],
)
def test_a_level_of_folders(by, expected, caplog):
    for path in ("x/1/a", "x/2/b", "x/2/c", "y/2/d", "e"):
        save(f"photos/{path}.jpg")
    assert together(read_items("photos", ReadSettings(group_by=by))) == expected
    assert "no group for 1 of the 5 images" in caplog.text


def test_a_class_folder_divides_no_group_and_is_none():
    for path in ("cat/site1/a", "dog/site1/b", "dog/site2/c", "dog/d"):
        save(f"labelled/{path}.jpg")
    assert together(labelled("labelled", "folder")) == ["ab", "c"]
    assert together(labelled("labelled", "folder:1")) == []


@pytest.mark.parametrize(("gap", "first"), [("10s", ["abc", "d"]), ("2 min", ["abcd"])])
def test_a_gap_in_one_cameras_time(gap, first):
    for name, time in {"c": "10:00:16", "a": "10:00:00", "b": "10:00:08", "d": "10:01:00"}.items():
        save(f"labelled/{'cat' if name in 'ad' else 'dog'}/{name}.jpg", time)
    save("labelled/cat/e.jpg", "10:00:01", camera="B")
    save("labelled/cat/f.jpg")
    assert together(labelled("labelled", gap)) == [*first, "e"]
    assert "bc" in together(read_items("labelled", ReadSettings(group_by=gap)))


def test_a_sequence_keeps_its_site_and_time_and_never_joins_two_sites():
    for path in ("north/1/a", "north/1/b", "south/c"):
        save(f"cameras/{path}.jpg", "10:00:00")
    for source in ("cameras", ["cameras/north", "cameras/south"]):
        items = read_items(source, ReadSettings(group_by="60s"))
        assert together(items) == ["ab", "c"]
        assert [list(item.columns.items())[1:] for item in items[1:]] == [
            [("timestamp", TEN), ("folder_1", "north"), ("folder_2", "north/1")],
            [("timestamp", TEN), ("folder_1", "south")],
        ]
    assert not read_items("cameras")[0].columns


def test_sites_whose_cameras_share_a_short_code_stay_apart(monkeypatch):
    monkeypatch.setattr(grouping, "fingerprint", lambda *all_: "abcdef" + fingerprint(*all_))
    for path, time in {"n/a": "10:00:00", "s/b": "10:00:09", "n/c": "10:00:18"}.items():
        save(f"cameras/{path}.jpg", time)
    assert together(read_items("cameras", ReadSettings(group_by="10s"))) == ["a", "b", "c"]


def test_a_tables_times_and_sites_come_before_those_of_its_files():
    times = {
        "a": ("2021-03-04T23:59:50+01:00", "north"),
        "b": ("2021:03:05 00:00:10", "north"),
        "c": ("2021-03-05 00:00", "south"),
        "d": ("04/03/2021 23:59:55", "north"),
        "e": ("1614898795", "north"),
    }
    for name in times:
        save(f"media/{name}.jpg", "10:00:00")
    rows = [(f"media/{name}.jpg", *cells) for name, cells in times.items()]
    write_rows("media.csv", [("image", "Timestamp", "deploymentID"), *rows])
    items = read_items("media.csv", ReadSettings(group_by="60s"))
    assert together(items) == ["ab", "c", "de"]
    assert list(items[0].columns) == ["Timestamp", "deploymentID", "group", "folder_1"]


def test_a_clip_joins_the_sequence_of_the_camera_beside_it():
    def tag(container, stream):
        container.metadata["creation_time"] = "2024-05-01T10:00:05"

    save("cameras/north/a.jpg", "10:00:00")
    for path in ("north/b", "south/c"):
        write_clip(Path(f"cameras/{path}.mp4"), numbered(3), change=tag)
    items = read_items("cameras", ReadSettings(group_by="60s"))
    assert together(items) == ["ab", "c"]
    assert items[1].columns["timestamp"] == "2024-05-01 10:00:05"


@pytest.mark.parametrize("every", [None, 4])
def test_a_pause_begins_where_a_clip_ends(every):
    def tag(container, stream):
        container.metadata["creation_time"] = "2024-05-01T10:00:00"

    save("cameras/b.jpg", "10:00:01")
    save("cameras/c.jpg", "10:00:12")
    save("cameras/d.jpg", "10:00:16")
    write_clip(Path("cameras/a.mp4"), numbered(100), change=tag)
    items = read_items("cameras", ReadSettings(group_by="3s", every=every))
    assert together(items) == ["abc", "d"]
    assert len(items) == (6 if every else 4)


def test_a_file_is_read_once_for_the_time_of_all_its_boxes(monkeypatch):
    save("a.jpg", "10:00:00")
    write_rows("boxes.csv", [("image", "region"), *(("a.jpg", f"{x},0,5,5") for x in range(50))])
    monkeypatch.setattr(capture, "opened", opened := Mock(wraps=capture.opened))
    items = read_items("boxes.csv", ReadSettings(group_by="60s"))
    assert [item.columns["timestamp"] for item in items] == [TEN] * 50
    assert opened.call_count == 1


def test_a_column_is_the_group_and_the_users_own_is_kept(blurry):
    pets = blurry(1, tests=3)
    table = only(truth_of(pets), Patient=["p1", "p1", ""], group=["x", "y", "z"])
    result = manyshot.label(table, pets.examples, group_by="patient").table
    assert list(result.group) == ["p1", "p1", "z"]
    assert list(result.input_group) == ["x", "y", ""]


def test_a_group_gets_one_label_from_all_its_images(blurry):
    pets = blurry(3, shots=40, tests=300)
    parts = [f"{name} {number // 15}" for number, name in enumerate(pets.expected)]
    table = only(truth_of(pets), group=parts)
    apart, pooled = (manyshot.label(table, pets.examples, label_groups=x) for x in (False, True))
    conflicts = (apart.table.groupby("group").label.nunique() > 1).sum()
    assert pooled.table.groupby("group").label.nunique().max() == 1
    assert (pooled.summary["groups_labelled"], pooled.summary["groups_in_conflict"]) == (
        60,
        conflicts,
    )
    right = [(run.table.label == pets.expected).mean() for run in (apart, pooled)]
    assert right[1] > right[0] + 0.1


@pytest.mark.parametrize(("dimensions", "size"), [(200, 6), (200, 1), (3, 1)])
def test_bursts_are_found_and_chance_neighbours_are_not(dimensions, size):
    generator, count = np.random.default_rng(0), 120
    scenes = np.arange(count) // size
    rows = generator.normal(generator.normal(size=(count, dimensions))[scenes], 0.5)
    labels = np.arange(count)[:, None] // 60 == np.arange(2)
    assert {*group_sizes(with_near_copies(rows, labels, np.arange(count)))} == {size}


@pytest.mark.parametrize(("are_new_scenes", "size"), [(True, 6), (False, 1)])
def test_look_alikes_are_near_copies_only_if_new_images_are_further_off(are_new_scenes, size):
    """Parts of twenty designs: a burst if the collection has other designs, and else no burst."""
    generator = np.random.default_rng(0)
    designs = generator.normal(size=(40, 200))
    rows = generator.normal(designs[np.arange(120) // 6], 0.5)
    newcomers = generator.normal(designs[np.arange(100) % 20 + 20 * are_new_scenes], 0.5)
    groups = with_near_copies(rows, np.ones((120, 1), bool), np.arange(120), newcomers)
    assert np.median(group_sizes(groups)) == size


def test_groups_that_the_user_gives_are_final():
    examples = World(2).draw(10)
    twice = replace(examples, features={NAMED: examples.features[NAMED][::2].repeat(2, axis=0)})
    assert {*group_sizes(with_bursts(twice))} == {2}
    assert {*group_sizes(with_bursts(replace(twice, are_grouped=True)))} == {1}


def test_a_few_groups_still_calibrate_catch_and_count(blurry, cli):
    pets = blurry(1.5, shots=20, tests=150)
    paths = sorted(pets.examples.glob("*/*"))
    widths = []
    for size in (1, 5):
        rows = [(path, path.parent.name, number // size) for number, path in enumerate(paths)]
        write_rows("grouped.csv", [("image", "label", "group"), *rows])
        summary = cli("label", "images", "-e", "grouped.csv", "--catch", "fox", "--json").json
        counted = cli("count", "labels.csv", "--json").json
        assert (summary["calibrated"], counted["method"]) == (True, "confusions")
        assert summary["catch_rate"] >= 0.8
        widths.append(sum(one["high"] - one["low"] for one in counted["counts"].values()))
    assert widths[0] < widths[1]


@pytest.fixture
def scenes(collection):
    """Examples in bursts of four, each of which differs only in brightness."""
    pets, scene_of = collection(shots=0), {}
    for name in pets.classes:
        (pets.examples / name).mkdir(parents=True)
        for number in range(100):
            scene = f"{name}{number // 4}"
            path = pets.examples / name / f"{number}.png"
            speckled(scene, tint=(10 * (number % 4),) * 3).save(path)
            pets.labels[pixel_key(path)], scene_of[pixel_key(path)] = name, scene
    return pets, scene_of


def leaks(server, scene_of):
    calls = asked(server)
    shown = [{scene_of[pic.key] for pic, _ in examples(call)} for call in calls]
    tested = [{scene_of.get(pic.key) for _, pic in queries(call)} for call in calls]
    assert any(len(scenes) > 1 for scenes in tested)
    return any(one & other for one, other in zip(shown, tested, strict=True))


@pytest.mark.parametrize(
    "command",
    [["label", "images", "--calibrate"], ["eval"], ["tune", "--no-local", "--collage=none"]],
)
def test_no_split_of_a_prompted_job_parts_a_burst(scenes, cli, command):
    pets, scene_of = scenes
    with pets.served() as server:
        flags = [] if command[0] == "tune" else ["--no-spot-checks"]
        finished = cli(*command, "-e", "examples", "--shots=8", *flags, *pets.flags)
    assert "300 examples are near-copies of others, so each of their 75 bursts" in finished.err
    assert not leaks(server, scene_of)


def test_cross_validation_is_not_flattered_by_bursts(scenes, cli, tiny_models, monkeypatch):
    """The classes differ in nothing but their scenes."""
    pets, scene_of = scenes
    vectors = {
        str(path): np.random.default_rng([*scene_of[pixel_key(path)].encode()]).normal(size=64)
        + np.random.default_rng(number).normal(0, 0.3, 64)
        for number, path in enumerate(pets.examples.glob("*/*"))
    }
    monkeypatch.setattr(
        "manyshot.labelers.local.local_labeler.encode_images",
        lambda _, items, decoder: ([vectors[item.name]] for item in items),
    )
    finished = cli("eval", "-e", pets.examples, "--model", f"local:{tiny_models / 'vit'}", "--json")
    assert 70 <= finished.json["groups"] <= 75
    assert finished.json["low"] < 1 / 3 < finished.json["high"]


def test_intervals_widen_with_groups(tmp_path, cli):
    def interval(size):
        rows = [(f"{n}.png", "ab"[n % 2], f"g{n // size}") for n in range(200)]
        write_rows("truth.csv", [("image", "label", "group"), *rows])
        said = [(image, label if n >= 40 else "c") for n, (image, label, _) in enumerate(rows)]
        write_rows("said.csv", [("image", "label"), *said])
        summary = cli("score", "said.csv", "truth.csv", "--json").json
        return summary["high"] - summary["low"], summary["std"]

    assert np.divide(interval(10), interval(1)) == pytest.approx([10**0.5] * 2, rel=0.15)
