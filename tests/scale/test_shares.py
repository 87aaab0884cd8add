"""What `--ray` makes of shares, against a run without it. This process stands in for workers."""

import os
from itertools import count
from pathlib import Path

import pytest
from PIL import Image, ImageOps

import manyshot
from manyshot.core.errors import ModelError
from manyshot.encoders.presets import PRESETS, EncoderSpec
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.routing import Route
from tests.local.test_finding import Boards
from tests.scale.workers import without_a_cluster
from tests.support import read_rows, write_rows

NUMBERS = ("confidence", "oddness")


def with_strangers(collection):
    pets = collection(shots=12, tests=160)
    for number in range(0, 160, 8):
        pets.add(pets.images / f"{number}.png", "hen")
    return pets


def assert_same_table(one, other):
    rows = read_rows(one)
    for row, alike in zip(rows, read_rows(other), strict=True):
        numbers = {name: float(row[name] or 0) for name in NUMBERS if name in row}
        assert numbers == pytest.approx({n: float(alike[n] or 0) for n in numbers}, abs=0.01)
        assert row | numbers == alike | numbers
    return rows


@pytest.fixture
def tasks(tiny_models, monkeypatch):
    specs = [EncoderSpec(str(tiny_models / "dinov2"), size, True) for size in (56, 28)]
    monkeypatch.setitem(PRESETS, "local", specs)
    return without_a_cluster(monkeypatch, lambda item: "fatal" in item.name)


def both_ways(examples="examples", images="images", **options):
    """The summary and rows of a run on Ray, which must be those of one without."""
    summaries = [
        manyshot.label(
            images, examples, output=f"{name}.csv", store=name, ray=ray, **options
        ).summary
        for name, ray in [("spread", True), ("alone", None)]
    ]
    for name in summaries[1].keys() - {"seconds", "output", "maps"}:
        spread, alone = (summary[name] for summary in summaries)
        assert spread == (pytest.approx(alone, abs=0.01) if isinstance(alone, float) else alone)
    return summaries[0], assert_same_table("spread.csv", "alone.csv")


def test_both_heads_and_unfamiliar_groups_come_out_the_same(collection, tasks, monkeypatch):
    def by_the_median(whole, evidence):
        first = type(whole).fit(evidence, [view for view in whole.views if view.encoder])
        confidences = sorted(first.predict(evidence.signals.only(first.views))[1])
        return Route(first, whole, confidences[len(confidences) // 2], 0.5)

    monkeypatch.setattr(Route, "cheapest", by_the_median)
    pets = with_strangers(collection)
    (pets.images / "7.png").write_text("words")
    summary, rows = both_ways(self_train=False)
    assert summary["unfamiliar"]
    assert rows[7]["status"] == "unreadable"
    assert (tasks.count("label"), tasks.count("measure")) == (5, 5)


def test_drift_and_the_strangest_images_come_out_the_same(collection, tasks):
    pets = collection(shots=8, tests=70)
    for path in pets.images.iterdir():
        ImageOps.invert(Image.open(path)).save(path)
    summary, _ = both_ways(self_train=False, multi_label=True)  # So no group is looked for.
    assert summary["drift"]
    assert len(summary["strangest"]) == 10
    assert "measure" not in tasks


def test_clips_are_judged_by_their_deciding_frames(collection, tasks):
    pytest.importorskip("av")
    from tests.clips import write_clip

    pets = with_strangers(collection)
    for number in (1, 50, 99):
        frames = [Image.open(pets.images / f"{n}.png") for n in range(number, number + 30)]
        write_clip(pets.images / f"{number}.mp4", frames)
    summary, rows = both_ways(self_train=False)
    assert summary["unfamiliar"]
    assert sum(bool(row["time"]) for row in rows) == 3
    assert "measure" in tasks


def test_things_are_found_and_named_alike(tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boards = Boards()
    paths = boards.draw("images", 3)
    _, rows = both_ways(boards.coco("examples.json", boards.draw("examples", 6)))
    assert {row["image"] for row in rows if row["region"]} == {*paths}
    assert {*tasks} >= {"encode", "label"}


def test_attributes_come_out_the_same(collection, tasks):
    pets = collection(shots=4, tests=40)
    rows = [
        (path, path.parent.name, path.parent.name == "cat") for path in pets.examples.glob("*/*")
    ]
    write_rows("examples.csv", [("image", "kind", "purrs"), *sorted(rows)])
    one, other = (
        manyshot.label("images", "examples.csv", attribute=["kind", "purrs"], ray=ray).table
        for ray in (True, None)
    )
    assert one.equals(other)
    assert tasks.count("label") == 4


def test_tiles_get_the_same_spots(collection, tasks):
    collection(shots=5, tests=9, edge=64)
    _, rows = both_ways("examples/cat", tile=32, where=True)
    assert len(rows) > 32
    assert all(row["where"] for row in rows)
    assert tasks.count("label") > 1


def test_a_fatal_image_never_reaches_the_driver(collection, tasks, monkeypatch):
    pets, decode = with_strangers(collection), manyshot.encoders.images.decode
    (pets.images / "3.png").rename(pets.images / "3 fatal.png")
    monkeypatch.setattr(
        "manyshot.encoders.images.decode",
        lambda item, **how: pytest.fail("Died.") if "fatal" in item.name else decode(item, **how),
    )
    table = manyshot.label("images", "examples", ray=True).table
    assert [*table.index[table.status != "ok"]] == [3]


def test_other_jobs_give_the_same_results(collection, tasks):
    collection(shots=4, tests=40)
    embedded = manyshot.embed("images", ray=True)
    assert embedded == pytest.approx(manyshot.embed("images", store="alone"), abs=0.01)
    found = [manyshot.search("images", like="images/1.png", ray=r).table for r in (True, None)]
    assert found[0].equals(found[1])
    assert tasks == ["encode"] * 5
    scored = [manyshot.evaluate("examples", "truth.csv", ray=r).table for r in (True, None)]
    assert scored[0].equals(scored[1])
    assert "label" in tasks


def test_a_team_labels_on_the_workers(collection, tasks):
    pets = collection(shots=12, tests=40)
    with pets.served():
        model, address = pets.model.values()
        table = manyshot.label(
            "images", "examples", ray=True, escalate_to=model, base_url=address
        ).table
    assert list(table.label) == pets.expected
    assert "label" in tasks


def test_parts_serve_only_their_own_fit_and_do_not_pile_up(collection, tasks, monkeypatch):
    pets, predict, calls = collection(tests=70), LocalLabeler.predict, count(1)

    def failing(*arguments):
        if next(calls) == 3:
            raise ModelError("Stopped.")
        return predict(*arguments)

    def parts():
        return [*Path("store/parts").glob("*/*")]

    monkeypatch.setattr(LocalLabeler, "predict", failing)
    stopped = manyshot.label("images", "examples", ray=True, store="store").summary
    assert (stopped["stopped"], stopped["labelled"]) == ("Stopped.", 64)
    abandoned = parts()
    assert len(abandoned) == 2
    pets.add(pets.examples / "cat" / "more.png", "cat")
    manyshot.label("images", "examples", ray=True, store="store")
    assert next(calls) == 7
    assert parts() == abandoned
    os.utime(abandoned[0].parent, (0, 0))
    manyshot.label("images", "examples", ray=True, store="store")
    assert not parts()
