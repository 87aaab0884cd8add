from pathlib import Path

import pytest
from PIL import Image

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.progress import no_progress
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.images.decoding import decode
from manyshot.inputs.frames import frames_of
from manyshot.labelers.background import combined, named_background
from manyshot.labelers.clip_examples import as_stills
from tests.clips import cut_off, write_clip
from tests.collage.support import CollageReader
from tests.loopback import pixel_key, queries
from tests.review.test_server import Page
from tests.support import PRICE, asked, local_labeler, read_rows

CLASSES = ("cat", "dog", "empty")
TASK = Task(CLASSES)
NOTHING = ["empty"] * 10
SHOWN = {
    "a.avi": [*NOTHING[:7], "cat", *NOTHING[:2]],
    "b.avi": NOTHING,
    "c.avi": ["dog", *NOTHING[:9]],
}
EXPECTED = [
    ("cat", "", "image"),
    ("cat", "7", "clip"),
    ("empty", "0", "clip"),
    ("dog", "0", "clip"),
]
FAILED = Prediction(Status.UNREADABLE, reason="cut off")


def film(made, path, names, take=0):
    """A second of each class. A stand-in model then knows the frames."""
    pictures = [Image.open(made.examples / name / f"{take}.png").rotate(90) for name in names]
    item = Item(write_clip(Path(path), pictures, "mjpeg", rate=1))
    for frame in frames_of(item):
        made.labels[pixel_key(decode(frame))] = names[int(frame.part.time)]
    return item


@pytest.fixture
def traps(collection):
    made = collection(classes=CLASSES, shots=12, tests=1)
    for name, names in SHOWN.items():
        film(made, made.images / name, names)
    return made


@pytest.fixture
def model(tiny_models):
    return f"local:{tiny_models / 'resnet'}"


def answers(table="labels.csv"):
    return [(row["label"], row["time"], row["item_kind"]) for row in read_rows(table)]


def said(*chances, task=TASK):
    scores = dict(zip(task.classes, chances, strict=True))
    best = max(scores, key=scores.get)
    return Prediction(Status.OK, (best,), scores[best], True, scores=scores)


def test_a_second_of_an_animal_labels_its_clip_among_photos(traps, model):
    manyshot.label("images", "examples", model=model, output="labels.csv")
    assert answers() == EXPECTED
    assert [row["calibrated"] for row in read_rows("labels.csv")] == ["true", "false"] * 2
    before = answers()
    assert "error" not in Page("examples", model=model).work("relabel")
    assert answers() == before


def test_clips_are_examples_for_a_fit_and_truth_for_a_score(traps, model):
    for take in range(1, 4):
        for name in CLASSES:
            film(traps, f"filmed/{name}/{take}.avi", ["empty", "empty", name, "empty"], take)
    manyshot.fit("filmed", model=model, output="traps.manyshot")
    manyshot.label("images", model="traps.manyshot", output="labels.csv")
    assert answers() == EXPECTED
    assert manyshot.evaluate(examples="filmed", model=model).summary["accuracy"] == 1


@pytest.mark.parametrize("has_an_encoder", [True, False])
def test_an_example_gives_the_frame_that_shows_its_class(traps, model, store, has_an_encoder):
    examples = [
        Example(Item(traps.images / name), (label,))
        for name, label in zip(SHOWN, ("cat", "empty", "dog"), strict=True)
    ]
    local = local_labeler(model, store) if has_an_encoder else None
    stills = as_stills(examples, "empty", store, local, no_progress)
    assert [one.item.part.time for one in stills] == [7, 0, 0]


def test_a_prompted_model_is_paid_once_for_each_frame_that_differs(traps):
    with traps.served() as server:
        options = {"output": "labels.csv", "price": PRICE, "batch_size": 1, "spot_checks": 0}
        estimate = traps.label(dry_run=True, **options).summary
        assert estimate["requests"] == 6  # The photo, and the scenes of each clip.
        stopped = traps.label(budget=0.7 * estimate["cost_usd"], concurrency=1, **options).summary
        assert stopped["statuses"]["pending"]
        for _ in range(2):
            traps.label(**options)
    assert answers() == EXPECTED
    assert sum(len(queries(call)) for call in asked(server)) == 6


@pytest.mark.parametrize("way", ["collage", "calibrate", "batch_api", "team"])
def test_clips_go_every_way_that_stills_do(traps, model, way):
    with traps.served("openai", CollageReader(traps.labels)) as server:
        options = {
            "collage": {"collage": "2x2", "spot_checks": 0},
            "team": {"model": model, "escalate_to": traps.model["model"], "escalate_share": 1},
        }
        table = traps.label(**options.get(way, {way: True})).table
    assert server.calls
    assert list(table.label) == [label for label, _, _ in EXPECTED]


def test_a_cut_off_clip_is_labelled_only_if_it_shows_something(traps, model, caplog):
    for name in ("a.avi", "c.avi"):
        cut_off(traps.images / name, 0.75)
    (traps.images / "d.mp4").write_text("not a clip")
    result = manyshot.label("images", "examples", model=model)
    assert list(result.table.status) == ["ok", "unreadable", "ok", "ok", "unreadable"]
    assert result.table.label[3] == "dog"
    assert "cut off after" in str(result.summary["failures"])
    assert "Labelled 1 clip of which a part is missing" in caplog.text


def test_every_gives_rows_that_are_read_back_as_their_frames(traps, model):
    manyshot.label("images/a.avi", "examples", model=model, every=1, output="labels.csv")
    assert answers() == [(name, str(n), "frame") for n, name in enumerate(SHOWN["a.avi"])]
    manyshot.label("labels.csv", "examples", model=model, output="again.csv")
    assert answers("again.csv") == answers()


def test_a_background_of_another_name_is_given_and_kept_for_relabel(traps, model, caplog):
    (traps.examples / "empty").rename(traps.examples / "grass")
    manyshot.label("images", "examples", model=model)
    assert "name it with --background" in caplog.text
    with pytest.raises(InputError, match="did you mean 'grass'"):
        manyshot.label("images", "examples", model=model, background="gras")
    manyshot.label("images", "examples", model=model, background="Grass", output="labels.csv")
    caplog.clear()
    Page("examples", model=model).work("relabel")
    assert [label for label, _, _ in answers()] == ["cat", "cat", "grass", "dog"]
    assert "--background" not in caplog.text


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("fox", "No_Animal"), "No_Animal"),
        (("zorro", "vacío"), "vacío"),
        (("empty bottle", "full bottle"), None),
        (("empty", "normal"), None),
        (("sound",), "sound"),
    ],
)
def test_the_background_is_known_by_its_name(classes, expected):
    assert named_background(Task(classes)) == expected


@pytest.mark.parametrize("background", ["empty", None])
def test_a_steady_clip_has_the_answer_of_a_still(background):
    _, answer = combined(TASK, [said(0.3, 0.1, 0.6)] * 10, background)
    assert (answer.labels, answer.confidence) == (("empty",), pytest.approx(0.6))
    assert not answer.calibrated


def test_a_sure_frame_outweighs_many_and_a_doubtful_one_does_not():
    frames = [said(0.02, 0.01, 0.97)] * 59
    best, answer = combined(TASK, [*frames, said(0.05, 0.9, 0.05)], "empty")
    assert (best, answer.labels) == (59, ("dog",))
    best, answer = combined(TASK, [*frames, said(0.05, 0.55, 0.4)], "empty")
    assert (best, answer.labels) == (59, ("empty",))


def test_several_labels_come_from_any_frames_and_the_background_from_all():
    task = Task(CLASSES, multi_label=True)
    frames = [Prediction(Status.OK, (name,), 0.9) for name in ("empty", "cat", "empty", "dog")]
    assert combined(task, frames, "empty")[1].labels == ("cat", "dog")
    assert combined(task, frames[::2], "empty")[1].labels == ("empty",)


def test_with_one_class_the_oddest_frame_decides():
    task = Task(("good",), allow_unknown=True)
    usual = [Prediction(Status.OK, ("good",), 0.9, oddness=odd) for odd in (1, 3, 2)]
    strange = Prediction(Status.UNKNOWN, confidence=0.8, oddness=9)
    assert combined(task, usual, "good")[0] == 1
    assert combined(task, [*usual, FAILED, strange], "good") == (4, strange)
    assert combined(task, [*usual, FAILED], "good") == (3, FAILED)


def test_where_no_class_may_fit_such_frames_hide_no_thing():
    unknown, cat = Prediction(Status.UNKNOWN, confidence=0.8), said(0.9, 0.05, 0.05)
    assert combined(TASK, [unknown, cat, FAILED], None) == (1, cat)
    assert combined(TASK, [unknown, FAILED], None) == (1, FAILED)
