"""Finding things from example boxes, with a tiny encoder that tells colours apart."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.parts import Box
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS
from manyshot.labelers.finding.scenes import Scale
from manyshot.stats.boxes import average_precision
from manyshot.trust.collection_record import read_record
from tests.support import read_rows, write_rows

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}


class Boards:
    """Mottled grey boards, with some squares of colour."""

    def __init__(self):
        self.random, self.things = np.random.default_rng(0), {}

    def draw(self, folder, count, names=("red", "blue", "red"), size=(360, 300)):
        Path(folder).mkdir(exist_ok=True)
        paths = [f"{folder}/{len(self.things) + number}.png" for number in range(count)]
        cells = [(x, y) for x in range(0, size[0] - 59, 60) for y in range(0, size[1] - 59, 60)]
        for path in paths:
            grey = self.random.integers(20, 90, (3, 4, 1)) + self.random.integers(0, 25, (3, 4, 3))
            board = Image.fromarray(grey.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
            self.things[path] = {}
            for name, cell in zip(names, self.random.permutation(cells), strict=False):
                x, y = (cell + self.random.integers(5, 25, 2)).tolist()
                board.paste(COLOURS[name], (box := Box(x, y, 26, 26)).corners)
                self.things[path][box] = name
            board.save(path)
        return paths

    def coco(self, name, paths):
        pairs = [(n, *one) for n, path in enumerate(paths) for one in self.things[path].items()]
        document = {
            "images": [{"id": number, "file_name": path} for number, path in enumerate(paths)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(COLOURS)],
            "annotations": [
                {"id": n, "image_id": image, "bbox": box, "category_id": [*COLOURS].index(name)}
                for n, (image, box, name) in enumerate(pairs)
            ],
        }
        Path(name).write_text(json.dumps(document))
        return name

    def are_found(self, rows, paths):
        """Whether the rows are those images' things, each once and under its name."""

        def thing(row):
            things, box = self.things[row["image"]], Box.parse(row["region"])
            return next((one for one in things if one.overlap(box) > 0.4), box)

        found = sorted((r["image"], thing(r), r["label"]) for r in rows if r["region"])
        return found == sorted((p, *one) for p in paths for one in self.things[p].items())


@pytest.fixture
def boards(tiny_models, tmp_path, monkeypatch):
    for name in PRESETS:
        monkeypatch.setitem(PRESETS, name, [EncoderSpec(str(tiny_models / "dinov2"), 56, True)])
    monkeypatch.chdir(tmp_path)
    boards = Boards()
    boards.coco("boxes.json", boards.draw("taught", 12) + boards.draw("taught", 2, ()))
    return boards


def label(images="new", examples="boxes.json", **options):
    summary = manyshot.label(
        images, examples, output="labels.csv", progress=False, **options
    ).summary
    return read_rows("labels.csv"), summary


def test_each_find_is_a_row_and_an_image_with_none_keeps_one(boards):
    paths, (empty,) = boards.draw("new", 3), boards.draw("new", 1, ())
    Path("new/damaged.png").write_bytes(Path(empty).read_bytes()[:200])
    rows, summary = label()
    assert boards.are_found(rows, paths)
    others = {Path(r["image"]).name: (r["status"], r["item_kind"]) for r in rows if not r["region"]}
    assert others == {
        Path(empty).name: ("unknown", "no box"),
        "damaged.png": ("unreadable", "no box"),
    }
    assert all(0.5 < float(row["confidence"]) < 1 for row in rows if row["region"])
    assert (summary["finding"]["finds"], summary["finding"]["images"]) == (9, 5)
    trial = read_record(Path("labels.csv")).finding
    assert trial.boxes == trial.found == {"red": 24, "blue": 12}


def test_a_second_run_looks_at_nothing_again(boards, monkeypatch):
    boards.draw("new", 2)
    first, _ = label()
    monkeypatch.setattr(OnnxTower, "encode_patches", lambda _, new: new and pytest.fail("Again."))
    assert label()[0] == first


def test_a_large_image_is_searched_in_windows_and_each_thing_is_found_once(boards):
    paths = boards.draw("new", 1, ["red", "blue"] * 30, size=(1300, 700))
    assert boards.are_found(label()[0], paths)


@pytest.mark.parametrize("size", [(1, 1), (480, 481), (5000, 33), (1237, 2999)])
def test_the_cores_of_the_windows_cover_an_image_once(size):
    windows = Scale(10, 60).windows(Item(Path("any.png")), size)
    assert sum(window.core.area for window in windows) == size[0] * size[1]
    assert all(one.core.within(one.box).within(Box(0, 0, *size)) == one.core for one in windows)
    assert max(side for window in windows for side in window.box[2:]) <= 480


def test_finds_are_in_the_upright_image(boards):
    (path,) = boards.draw("new", 1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    assert boards.are_found(label()[0], [path])


def test_a_few_boxes_in_one_image_are_enough_to_start_but_one_is_not(boards):
    paths = boards.draw("new", 2, ["red", "red"])
    with pytest.raises(InputError, match="One box is too few"):
        label(examples=boards.coco("one.json", boards.draw("one", 1, ["red"])))
    rows, _ = label(examples=boards.coco("few.json", boards.draw("few", 1, ["red"] * 4)))
    assert boards.are_found(rows, paths)
    assert {row["calibrated"] for row in rows} == {"false"}


def test_a_persons_rows_outlast_another_finder_and_the_other_finds_are_replaced(boards):
    paths = boards.draw("new", 2)
    rows, _ = label()
    rows[0]["label"], rejected = "green", rows[1]
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])
    cells = [rejected[name] for name in ("image", "region")]
    write_rows("labels.corrections.csv", [("image", "region", "label"), (*cells, "(no class)")])
    later, _ = label(examples=boards.coco("other.json", boards.draw("other", 6)))
    assert len(later) == len(rows)
    assert [row["region"] for row in later] != [row["region"] for row in rows]
    by_region = {row["region"]: row for row in later}
    assert (by_region[rows[0]["region"]]["label"], rejected["region"] in by_region) == (
        "green",
        True,
    )
    assert boards.are_found([row for row in later if row["image"] == paths[1]], paths[1:])
    assert {path.name for path in Path().glob("*labels*.csv")} == {
        "labels.csv",
        "labels.corrections.csv",
    }
    assert label(min_box_confidence=1)[1]["finding"]["finds"] == 0


def test_rejected_finds_teach_and_finds_that_nobody_saw_do_not(boards):
    paths = boards.draw("new", 6, ["red", "red", "red", "blue"])
    rows, _ = label()
    firsts = {(row["image"], row["label"]): row for row in rows}.values()
    said = [
        (r["image"], r["region"], "red" if r["label"] == "red" else "(no class)") for r in firsts
    ]
    write_rows("labels.corrections.csv", [("image", "region", "label"), *said])
    paths = boards.draw("more", 2, ["red", "blue"])
    table = manyshot.label("more", "labels.corrections.csv", progress=False).table
    for path in paths:
        boards.things[path] = {b: name for b, name in boards.things[path].items() if name == "red"}
    assert boards.are_found(table.to_dict("records"), paths)


def test_a_saved_labeler_finds_and_also_names_given_boxes(boards):
    paths = boards.draw("new", 2)
    manyshot.fit("boxes.json", output="boards.manyshot", progress=False)
    assert boards.are_found(label(examples=None, model="boards.manyshot")[0], paths)
    given = manyshot.load("boards.manyshot").label(boards.coco("given.json", paths), progress=False)
    assert set(given.table.item_kind) == {"box"}
    assert boards.are_found(given.table.to_dict("records"), paths)


def test_eval_and_score_count_misses_wrong_names_and_false_finds(boards, cli):
    first, second = boards.draw("new", 2)
    (renamed, forgotten, _), truth = boards.things[first], boards.things[first]
    truth[renamed], truth[Box(0, 0, 4, 4)] = "blue", "red"
    del truth[forgotten]
    boards.coco("truth.json", [first, second])
    found = cli("eval", "truth.json", "-e", "boxes.json", "--find", "-o", "out.csv", "--json").json
    assert (found["boxes"], found["finds"], found["loosely"]["right"]) == (6, 6, 4)
    assert found["under_any_name"]["recall"] == pytest.approx(5 / 6)
    assert cli("score", "out.csv", "truth.json", "--json").json["loosely"] == found["loosely"]
    assert "Average precision" in cli("score", "out.csv", "truth.json").out


def test_what_nobody_has_labelled_in_a_truth_makes_no_find_false(boards, cli):
    crowded, unseen, unsearched = boards.draw("new", 3)
    label([crowded, unseen])
    (right, rejected, crowd), (missed, *_) = boards.things[crowded], boards.things[unsearched]
    rows = [(crowded, right, "red", "ok"), (crowded, rejected, "", "unknown")]
    rows += [(crowded, crowd, "", "pending"), (unsearched, missed, "red", "ok")]
    rows = [(image, str(box), *rest, "human", "box") for image, box, *rest in rows]
    header = "image", "region", "label", "status", "source", "item_kind"
    write_rows("truth.csv", [header, *rows, (unseen, "", "", "pending", "human", "no box")])
    scored = cli("score", "labels.csv", "truth.csv", "--json")
    assert [scored.json[key] for key in ("searched", "boxes", "finds", "right")] == [2, 2, 2, 1]
    assert "no row for 1 image of the truth" in scored.err


def test_eval_warns_of_a_truth_in_the_examples_images(boards, cli):
    manyshot.fit("boxes.json", output="a.manyshot", progress=False)
    boards.coco("truth.json", ["taught/0.png", *boards.draw("new", 1)])
    for source in (("-e", "boxes.json"), ("--model", "a.manyshot")):
        assert "1 test items are also examples" in cli("eval", "truth.json", "--find", *source).err


def test_an_image_in_memory_has_one_name_and_may_have_no_find(boards):
    images = [Image.open(path) for path in boards.draw("new", 1) + boards.draw("new", 1, ())]
    for _ in range(2):
        rows, _ = label(images)
    assert [row["item_kind"] for row in rows] == ["find"] * 3 + ["no box"]
    assert len({row["image"] for row in rows}) == 2


def test_a_fitted_finder_learns_from_every_box_whatever_the_shots(boards, cli):
    fitted = cli("fit", "-e", "boxes.json", "--shots", 2, "-o", "a.manyshot", "--json").json
    assert fitted["finding"]["on_the_examples"]["boxes"] == 36
    assert fitted["examples"] == 4
    assert "to 36 examples" in cli("fit", "-e", "boxes.json", "-o", "b.manyshot").out


def test_finds_that_nobody_confirmed_are_not_silently_used_for_whole_images(boards):
    boards.draw("new", 2)
    label()
    with pytest.raises(InputError, match="finds that nobody has confirmed"):
        manyshot.label("new", "labels.csv", progress=False)


def test_an_image_with_no_find_is_no_false_alarm(boards, cli):
    boards.draw("new", 1), boards.draw("new", 2, ())
    assert " of 3. If all" in cli("label", "new", "-e", "boxes.json", "--allow-unknown").out


def test_average_precision_takes_the_best_precision_at_each_recall():
    hits, scores = np.array([True, False, True, True, False]), np.array([5.0, 4, 3, 2, 1])
    assert average_precision(hits, scores, 4) == pytest.approx((1 + 3 / 4 + 3 / 4) / 4)
    assert average_precision(hits[:2], np.ones(2), 1) == 0.5


def test_finding_can_be_declined_and_needs_boxes(boards):
    boards.draw("new", 2)
    assert "region" not in label(find=False)[0][0]
    with pytest.raises(InputError, match="--find needs examples with boxes"):
        label(examples={"red": "taught/0.png", "blue": "taught/1.png"}, find=True)


def test_a_certificate_says_that_it_does_not_cover_what_was_missed(boards, cli):
    boards.draw("new", 3)
    label()
    assert "not what was missed" in cli("certify", "labels.csv", "--max-error", "0.4").out
