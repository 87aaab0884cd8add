"""`count` by folders and dates, of groups of frames, and of boxes and finds."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from manyshot.core.options import TrustOptions
from manyshot.jobs.count import count_job
from manyshot.stats.mix import Basis
from manyshot.trust.collection_record import CollectionRecord, Finding, read_record, write_record
from tests.support import read_rows, write_rows
from tests.trust.test_groups import save

CLASSES = ["deer", "empty", "fox", "hare"]
ANSWER = ("label", "confidence", "calibrated", "status", "source", "predicted")
LABELS = Path("labels.csv")
ERRING = 24 * np.eye(4) + np.roll(np.eye(4), 1, axis=0)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(image, label="", sure=0.95, kind="image", x=0, source="local", time="", **more):
    is_model = bool(label) and source == "local"
    answer = label, sure if is_model else "", is_model, "ok" if label else "unknown", source
    region = "" if kind in ("image", "no box", "frame") else f"{x},0,9,9"
    part = {"region": region, "time": time, "item_kind": kind, "content_hash": ""}
    answer = dict(zip(ANSWER, (*answer, label * is_model), strict=True))
    return {"image": image} | answer | part | more


def write(rows, confusions=None, classes=CLASSES, finding=None):
    """With `confusions`, of (truth, answer), the table gets a record."""
    write_rows(LABELS, [rows[0].keys(), *(one.values() for one in rows)])
    if confusions is not None:
        record = CollectionRecord(
            table="",
            classes=classes,
            multi_label=False,
            settings=TrustOptions(),
            labelled=len(rows),
            label_counts=Counter(one["label"] for one in rows),
            mix=[1] * len(classes),
            basis=Basis.ASSUMED,
            drift=False,
            confusions=[(0, *cell, int(n)) for cell, n in np.ndenumerate(confusions) if n],
            group_size=1,
            runners_up=[],
            finding=finding,
        )
        write_record(LABELS, record)


def count(by=None, group_by=None):
    return count_job(LABELS, by, None, overwrite=False, group_by=group_by)


def numbers(counts, key="estimate"):
    return {name: one[key] for name, one in counts.items() if one[key]}


def by_value(summary, key="estimate"):
    return {value: numbers(counts, key) for value, counts in summary["by"].items()}


def holds(one, true):
    return one["low"] <= true <= one["high"]


def sequence(name, *labels, **more):
    frames = (label if isinstance(label, tuple) else (label,) for label in labels)
    return [row(f"{name}/{n}.jpg", *frame, group=name, **more) for n, frame in enumerate(frames)]


def test_a_cameras_folders_become_counts_of_sequences_for_each_site(blurry, cli):
    pets = blurry(0.1, tests=12)
    for number, image in enumerate(sorted(Path("images").iterdir())):
        path = Path(f"cameras/{'north' if number < 8 else 'south'}/{image.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        image.rename(path)
    times = [f"2024-05-01 1{number // 2}:00:00" for number in range(12)]
    images = sorted(Path("cameras").glob("*/*"))
    write_rows("cameras/all.csv", [("image", "timestamp")] + [
        (image.relative_to("cameras"), time) for image, time in zip(images, times, strict=True)
    ])  # fmt: skip
    assert cli("label", "cameras/all.csv", "-e", pets.examples, "--group-by", "60s").code == 0
    shown = {(r["folder_1"], r["group"], r["label"]) for r in read_rows("labels.csv")}
    assert "add --groups" in cli("count", "labels.csv").out
    for by in ("folder:1", "folder_1"):
        summary = cli("count", "labels.csv", "--events", "--by", by, "--json").json
        assert (summary["unit"], summary["groups"], summary["column"]) == ("group", 6, "folder_1")
        found = by_value(summary, "labelled")
        assert found == {s: Counter(c for site, _, c in shown if site == s) for s in found}
    assert cli("count", "labels.csv", "--groups", "--by", "day", "-o", "counts").code == 0
    assert {r["day"] for r in read_rows("counts/counts.csv")} == {"2024-05-01"}
    assert "All the groups" in Path("counts/report.html").read_text()


def test_folders_dates_and_sequences_are_worked_out_for_a_plain_table(cli):
    times = {"north/1/a": "10:00:00", "north/2/b": "23:00:00", "south/c": "23:00:05", "d": None}
    times |= {"south/e": "23:00:09"}
    for name, time in times.items():
        save(f"all/cameras/{name}.jpg", time)
    write([row(f"all/cameras/{name}.jpg", "deer") for name in times])
    expected = {
        "folder:1": {"": 1, "north": 2, "south": 2},
        "folder:2": {"": 3, "north/1": 1, "north/2": 1},
        "folder": {"": 1, "north/1": 1, "north/2": 1, "south": 2},
        "Month": {"": 1, "2024-05": 4},
        "hour": {"": 1, "10": 1, "23": 3},
    }
    for by, counts in expected.items():
        assert by_value(count(by)) == {value: {"deer": n} for value, n in counts.items()}
    assert numbers(count(group_by="60s")["counts"]) == {"deer": 4}
    assert "no image has such a folder" in cli("count", LABELS, "--by", "folder:3").err
    assert "with --group-by" in cli("count", LABELS, "--groups").err
    write([row("gone/a.jpg", "deer")])
    assert by_value(count("folder:1")) == {"gone": {"deer": 1}}
    assert "no image has a capture time" in cli("count", LABELS, "--by", "day").err


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("frames", "shown"),
    [
        (["deer"] * 2 + ["empty"] * 8, ["deer"]),
        (["deer"] * 2 + [("fox", 0.99), ("hare", 0.6)] + ["empty"] * 6, ["deer"]),
        (["deer"] * 30 + ["fox"] * 2, ["deer"]),
        (["deer"] * 5 + ["fox"] * 3, ["deer", "fox"]),
        ([("fox", 0.7)] + ["empty"] * 9, ["empty"]),
        ([("fox", 0.99)] + ["empty"] * 9, ["fox"]),
        ([("fox", 0.3)], ["fox"]),
        ([("fox", 0.3), ("hare", 0.4)], ["hare"]),
    ],
)
def test_a_sequence_counts_once_and_a_stray_frame_not_at_all(frames, shown, has_record):
    write(sequence("one", *frames), 20 * np.eye(4) if has_record else None)
    summary = count(group_by="group")
    assert numbers(summary["counts"]) == dict.fromkeys(shown, 1)
    assert summary["method"] == ("confidences" if has_record else "labels")


def test_the_background_class_can_be_named(cli):
    write(sequence("one", "deer", "deer", *["grass"] * 8))
    assert numbers(count(group_by="group")["counts"]) == {"grass": 1}
    summary = cli("count", LABELS, "--groups", "--background", "Grass", "--json").json
    assert numbers(summary["counts"]) == {"deer": 1}
    assert "--background" in cli("count", LABELS, "--groups", "--background", "sky").err


def test_a_persons_label_in_one_frame_settles_a_class():
    write(sequence("one", *["deer"] * 9, ("fox", 0.4)), 20 * np.eye(4))
    assert count(group_by="group")["counts"]["fox"]["estimate"] == 0
    write_rows("labels.corrections.csv", [("image", "label"), ("one/9.jpg", "fox")])
    counts = count(group_by="group")["counts"]
    assert (counts["fox"]["low"], counts["fox"]["high"], counts["empty"]["high"]) == (1, 1, 0)


def test_sites_may_share_a_name_for_a_group_and_midnight_divides_none():
    rows = [
        row(f"{n}.jpg", "deer", group=group, site=site, timestamp=time)
        for n, (group, site, time) in enumerate(
            [
                ("1", "north", "2024-05-01 23:59:59"),
                ("1", "north", "2024-05-02 00:00:01"),
                ("1", "south", "2024-05-01 10:00:00"),
                ("NA", "south", "2024-05-03 10:00:00"),
                ("NA", "south", "2024-05-03 11:00:00"),
            ]
        )
    ]
    write(rows)
    assert by_value(count("site", "group")) == {"north": {"deer": 1}, "south": {"deer": 3}}
    write(rows[:2])
    assert by_value(count("day", "group")) == {"2024-05-01": {"deer": 1}, "2024-05-02": {}}
    assert by_value(count("hour", "group")) == {"23": {"deer": 1}, "00": {}}


def simulate_sequences(seed, alike, length, gap=3.0, events=200):
    """Half are empty. An animal is in some of its frames, whose errors are so much `alike`."""
    random = np.random.default_rng(seed)
    of_event = random.choice(4, events, p=[0.3, 0.5, 0.15, 0.05])
    shows = np.arange(length) < random.integers(1, length + 1, (events, 1))
    truth = np.where(shows, of_event[:, None], 1)
    shared = random.normal(size=(events, 4, 4))[np.arange(events)[:, None], truth]
    noise = alike**0.5 * shared + (1 - alike) ** 0.5 * random.normal(size=shared.shape)
    prior = np.log(np.bincount(truth.ravel(), minlength=4) + 1)
    scores = softmax(gap * (gap * np.eye(4)[truth] + noise) + prior, axis=2)
    rows = [
        row(f"{e}-{f}.jpg", CLASSES[one.argmax()], one.max().round(4), group=e, site=e % 4)
        for e in range(events)
        for f, one in enumerate(scores[e])
    ]
    write(rows, ERRING)
    return Counter((str(e % 4), CLASSES[n]) for e, n in enumerate(of_event))


def with_truth(summary, true):
    """The whole's counts, and the parts', each with the truth beside it."""
    whole = Counter()
    for (_, name), number in true.items():
        whole[name] += number
    parts = [(one, true[v, c]) for v, some in summary["by"].items() for c, one in some.items()]
    return [(one, whole[name]) for name, one in summary["counts"].items()], parts


def error(pairs, key="estimate"):
    return sum(abs(one[key] - true) for one, true in pairs)


def held(pairs):
    return np.mean([holds(*pair) for pair in pairs])


def width(pairs):
    return sum(one["high"] - one["low"] for one, _ in pairs) / sum(true for _, true in pairs)


@pytest.mark.parametrize(("alike", "length"), [(0, 8), (0.6, 3), (1, 8)])
def test_intervals_for_sequences_hold_however_alike_their_frames_are(alike, length):
    whole, parts = [], []
    for seed in range(4):
        true = simulate_sequences(seed, alike, length)
        found = with_truth(count("site", "group"), true)
        whole, parts = whole + found[0], parts + found[1]
    assert min(held(whole), held(parts)) >= 0.93
    assert width(whole) < 0.8
    assert error(whole) < error(whole, "labelled") * (0.5 + alike)


def boxes(image, *labels, kind="box", **more):
    found = [row(image, label, kind=kind, x=x, **more) for x, label in enumerate(labels)]
    return found or [row(image, kind="no box", **more)]


def test_boxes_are_things_and_an_image_with_none_is_no_failure(cli):
    write(
        boxes("a.jpg", "deer", "deer", "fox", group="one")
        + boxes("b.jpg", "deer", "deer", "deer", group="one")
        + boxes("c.jpg", group="one")
        + boxes("d.jpg", "deer", "fox", group="two")
        + boxes("e.jpg", group="three"),
        20 * np.eye(4),
    )
    summary = count("image")
    assert (summary["unit"], summary["labelled"], summary["no_box"]) == ("box", 8, 2)
    assert not summary["uncounted"]
    assert [*by_value(summary, "labelled").values()] == [
        *({"deer": 2, "fox": 1}, {"deer": 3}, {}, {"deer": 1, "fox": 1}, {})
    ]
    most = {"one": {"deer": 3}, "three": {}, "two": {"deer": 1, "fox": 1}}
    assert by_value(count("group")) == most
    counts = count(group_by="group")["counts"]
    assert numbers(counts) == {"deer": 2, "fox": 1, "(nothing)": 1}
    assert numbers(counts, "things") == {"deer": 4, "fox": 1}
    said = " ".join(cli("count", LABELS, "--by", "group").out.split())
    assert "boxes in 3 groups, counted as the most of a class in one frame" in said
    assert "Not counted" not in said


def test_intervals_hold_for_the_most_things_in_one_frame():
    random, rows, true = np.random.default_rng(0), [], Counter()
    for group in range(300):
        name, sizes = random.choice([0, 2, 3]), random.integers(1, 4, 3)
        true[str(group), CLASSES[name]] = sizes.max()
        for frame, size in enumerate(sizes):
            scores = softmax(3 * random.normal(3 * np.eye(4)[[name] * size]), axis=1)
            rows += [
                row(f"{group}-{frame}.jpg", CLASSES[s.argmax()], s.max(), "box", x, group=group)
                for x, s in enumerate(scores)
            ]
    write(rows, 25 * np.eye(4))
    whole, parts = with_truth(count("group"), true)
    assert min(held(whole), held(parts)) >= 0.95
    assert error(whole) < error(whole, "labelled")


def test_the_events_of_a_camera_trap_package_are_its_groups():
    write(boxes("a.jpg", "deer", "deer", eventID="1") + boxes("b.jpg", "deer", eventID="1"))
    assert numbers(count(group_by="group")["counts"]) == {"deer": 1}
    assert by_value(count("eventid")) == {"1": {"deer": 2}}


def test_a_group_with_several_labels_to_a_frame_shows_each():
    write(sequence("one", "deer;fox", "deer;fox", "hare") + sequence("two", "deer", "fox;deer"))
    assert numbers(count(group_by="group")["counts"]) == {"deer": 2, "fox": 1}


def test_a_thing_in_many_frames_of_a_clip_is_one_thing():
    write([one for time in range(5) for one in boxes("a.mp4", "deer", "deer", time=time)])
    assert by_value(count("image")) == {"a.mp4": {"deer": 2}}


def test_more_images_than_ten_thousand_can_each_be_counted():
    write([one for n in range(10_050) for one in boxes(f"{n}.jpg", *["deer"] * (n % 2))])
    found = by_value(count("image"))
    assert (len(found), found["10049.jpg"], found["10048.jpg"]) == (10_050, {"deer": 1}, {})


def simulate_finds(seed, classes=("deer", "fox", "hare"), images=120, held_out=30, recall=0.75):
    """Returns the true number by site and class, and each find's true class or None."""
    random, kinds = np.random.default_rng(seed), len(classes)

    def scene():
        """Things are found more often in some images than in others."""
        things = random.integers(kinds, size=random.poisson(4))
        is_found = random.random(len(things)) < random.beta(5 * recall, 5 * (1 - recall))
        truth = np.append(things[is_found], np.full(random.poisson(0.6), kinds))
        signals = random.normal(2.5 * np.eye(kinds + 1)[truth])
        prior = np.log([*[4 * recall / kinds] * kinds, 0.6])
        return things, truth, softmax(2.5 * signals + prior, axis=1)[:, :kinds]

    confusions, known = np.zeros((kinds + 1, kinds), int), np.zeros(kinds, int)
    for things, truth, scores in (scene() for _ in range(held_out)):
        np.add.at(confusions, (truth, scores.argmax(axis=1)), 1)
        np.add.at(known, things, 1)
    rows, true, names = [], Counter(), []
    for n, (things, truth, scores) in enumerate(scene() for _ in range(images)):
        true.update((str(n % 4), classes[thing]) for thing in things)
        names += [(*classes, None)[thing] for thing in truth] or [None]
        rows += [
            row(f"{n}.jpg", classes[one.argmax()], one.max().round(4), "find", x, site=n % 4)
            for x, one in enumerate(scores)
        ] or boxes(f"{n}.jpg", site=n % 4)
    finding = Finding(
        boxes=dict(zip(classes, known.tolist(), strict=True)),
        found=dict(zip(classes, confusions[:-1].sum(axis=1).tolist(), strict=True)),
        false=int(confusions[-1].sum()),
        images=held_out,
    )
    write(rows, confusions[:-1] * (kinds > 1), [*classes], finding)
    return true, {(r["image"], r["region"]): name for r, name in zip(rows, names, strict=True)}


def decide(path, names, keys):
    cells = [(*key, names[key] or "", "ok" if names[key] else "unknown", "find") for key in keys]
    write_rows(path, [("image", "region", "label", "status", "item_kind"), *cells])


@pytest.mark.parametrize("classes", [("deer",), ("deer", "fox", "hare")])
@pytest.mark.parametrize("review", [None, "rejections", "all", "audit"])
def test_counts_of_finds_allow_for_the_false_and_the_missed(cli, classes, review):
    whole, parts = [], []
    for seed in range(12 if review is None else 5):
        for stale in Path().glob("labels.*"):
            stale.unlink()
        true, names = simulate_finds(seed, classes)
        if review == "audit":
            cli("certify", LABELS, "--max-error=0.3", "--draw", 150)
            drawn = [(r["image"], r["region"]) for r in read_rows("labels.checks.csv")]
            decide("labels.checks.csv", names, drawn)
        elif review:
            keys = [key for key in names if key[1] and (review == "all" or not names[key])]
            decide("labels.corrections.csv", names, keys)
        summary = count("site")
        assert summary["method"] == {"all": "labels", "audit": "checks"}.get(review, "confusions")
        assert (summary["unit"], summary["allows_for_misses"]) == ("thing", True)
        assert [*summary["counts"]] == [*classes]
        false = sum(bool(region) and not name for (_, region), name in names.items())
        parts.append((summary["false_finds"], false))
        found = with_truth(summary, true)
        whole, parts = whole + found[0], parts + found[1]
    assert min(held(whole), held(parts)) >= 0.93
    assert width(whole) < 0.8
    assert error(whole) < error(whole, "labelled")


def finds(drawn=0, held_out=100, **more):
    finding = held_out and Finding(
        boxes={"deer": held_out}, found={"deer": held_out * 4 // 5}, false=0, images=held_out
    )
    rows = [row(f"{n}.jpg", "deer", 0.9999, "find", **more) for n in range(80)]
    rows += [
        row(f"{n}.jpg", "deer", kind="box", x=50, source="human", **more) for n in range(drawn)
    ]
    write(rows, np.zeros((1, 1)), ["deer"], finding or None)
    return count()["counts"]["deer"]


def test_drawn_boxes_are_among_the_misses_and_not_on_top_of_them():
    none, some, many = finds(), finds(15), finds(60)
    assert [one["estimate"] for one in (none, some, many)] == [100, 100, 140]
    assert [one["labelled"] for one in (none, some, many)] == [80, 95, 140]
    assert none["low"] < 93 < some["low"]
    assert many["low"] > 135
    assert many["high"] > 145


def test_fewer_held_out_boxes_leave_more_room_for_misses():
    assert finds(held_out=10)["high"] > finds(held_out=100)["high"] > finds(held_out=1000)["high"]


def test_the_boxes_of_one_image_are_not_taken_for_a_burst_of_one_thing():
    def deer(per_image):
        write([row(f"{n // per_image}.jpg", "deer", 0.8, "box", n) for n in range(240)], ERRING)
        write_record(LABELS, read_record(LABELS).model_copy(update={"group_size": 8}))
        return count()["counts"]["deer"]

    assert deer(8)["low"] > deer(1)["low"] + 10


def test_groups_of_finds_leave_room_for_misses_but_not_beyond_the_groups():
    finds(group="")
    assert count(group_by="group")["counts"]["deer"]["high"] == 80
    assert count("image")["counts"]["deer"]["estimate"] == 100
    things = count("group")["counts"]["deer"]
    assert things["estimate"] == 80
    assert things["high"] > 100
    simulate_finds(0)
    assert {one["high"] for one in count(group_by="site")["counts"].values()} == {4}


def test_a_finder_that_missed_nearly_everything_is_not_scaled_up():
    finding = Finding(boxes={"deer": 36}, found={}, false=0, images=12)
    write([row("a.jpg", "deer", 0.9, "find")], np.zeros((1, 1)), ["deer"], finding)
    summary = count()
    assert (summary["counts"]["deer"]["estimate"], summary["allows_for_misses"]) == (1, False)
    assert "the finder missed" in summary["not_corrected_because"]


def test_without_held_out_boxes_the_finds_are_said_to_be_only_that(cli):
    assert finds(held_out=0) == {"estimate": 80, "low": 0, "high": 80, "labelled": 80}
    said = " ".join(cli("count", LABELS).out.split())
    assert "as labelled, since no example image was held out" in said
    assert "Anything that has no box is in none of these numbers" in said


@pytest.mark.parametrize("flags", [[], ["--by", "image"], ["--group-by", "image"]])
def test_a_table_in_which_nothing_was_found_counts_none(cli, flags):
    finding = Finding(boxes={"deer": 9}, found={"deer": 7}, false=1, images=5)
    write(boxes("a.jpg") + boxes("b.jpg"), np.zeros((1, 1)), ["deer"], finding)
    deer = cli("count", LABELS, *flags, "--json").json["counts"]["deer"]
    assert (deer["estimate"], deer["low"]) == (0, 0)
    assert deer["high"] > 0
