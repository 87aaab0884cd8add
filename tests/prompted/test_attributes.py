"""Several attributes, asked of a prompted model in one request."""

from pathlib import Path

import pytest
from PIL import Image

import manyshot
from manyshot import ModelError
from manyshot.core.task import Prediction, Status, Task
from manyshot.labelers.prompted.styles.joint import JointStyle, JointTask
from tests.clips import write_clip
from tests.loopback import PixelReader, examples, queries, write_reply
from tests.support import PRICE, asked, read_rows, times_asked, write_rows

HOMES = {"cat": "house", "dog": "house", "fox": "wood"}
NAMES = ["animal", "home"]


@pytest.fixture
def pets(collection):
    """Every example lacks one attribute, but for the first of each animal."""
    pets = collection(tests=24)
    rows = [
        (f"examples/{name}/{number}.png", name * (number != 1), home * (number != 2))
        for name, home in HOMES.items()
        for number in range(3)
    ]
    pets.examples = write_rows("known.csv", [("image", *NAMES), *rows])
    pets.labels = {key: {"animal": name, "home": HOMES[name]} for key, name in pets.labels.items()}
    return pets


def label(pets, **options):
    return pets.label(attribute=NAMES, price=PRICE, **{"batch_size": 12} | options)


def is_right(pets, result):
    animals, homes = (list(result.attributes[name].table.label) for name in NAMES)
    return (animals, homes) == (pets.expected, [HOMES[name] for name in pets.expected])


@pytest.mark.parametrize(
    "options",
    [{}, {"style": "json"}, {"batch_api": True}, {"pack_examples": "2x2"}, {"shots": 1}],
    ids=str,
)
def test_each_image_and_example_is_paid_for_once(pets, options):
    with pets.served("openai") as server:
        estimate = label(pets, dry_run=True, **options).summary
        result = label(pets, **options)
        again = label(pets, **options)
    assert is_right(pets, result)
    assert is_right(pets, again)
    assert {times_asked(server, key) for key in pets.keys} == {1}
    assert all(len({pic.key for pic, _ in examples(c)}) == len(examples(c)) for c in server.calls)
    assert result.summary["cost_usd"] == pytest.approx(server.bill)
    assert estimate["cost_usd"] == pytest.approx(server.bill, rel=0.15)
    assert (result.summary["requests"], again.summary["requests"]) == (2, 0)


def test_each_attribute_keeps_its_own_confidence(pets):
    def reader(call):
        return "\n".join(
            line.replace("|90", "|40") if "home=" in line else line
            for line in PixelReader(pets.labels)(call).splitlines()
        )

    with pets.served(reader=reader) as server:
        for result in label(pets), label(pets):
            assert [{*result.attributes[name].table.confidence} for name in NAMES] == [{0.9}, {0.4}]
    shown = {labels for _, labels in examples(asked(server)[0])}
    assert shown >= {"animal=fox, home=wood", "animal=fox", "home=wood"}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("said", [{}, "cave"])
def test_only_the_attribute_that_got_no_answer_is_asked_again(pets, name, said):
    others = {n: word for n, word in pets.labels[pets.keys[0]].items() if n != name}
    spoilt = pets.labels | {pets.keys[0]: others | ({name: said} if said else {})}

    def reader(call):
        return PixelReader(spoilt if "attributes" in call.text else pets.labels)(call)

    with pets.served(reader=reader) as server:
        result, again = label(pets), label(pets)
    assert is_right(pets, result)
    assert [times_asked(server, key) for key in pets.keys] == [2] + [1] * 23
    assert result.summary["cost_usd"] == pytest.approx(server.bill)
    assert again.summary["requests"] == 0


def test_a_budget_stops_every_attribute_and_the_next_run_goes_on(pets):
    options = {"batch_size": 4, "concurrency": 1, "spot_checks": False}
    with pets.served("anthropic") as server:
        stopped = label(pets, budget=0.004, **options)
        assert server.bill <= 0.004
        result = label(pets, **options)
    (count,) = {one.summary["labelled"] for one in stopped.attributes.values()}
    assert 0 < count < 24
    assert is_right(pets, result)
    assert {times_asked(server, key) for key in pets.keys} == {1}


def test_spot_checks_catch_a_model_that_gives_every_image_one_answer(pets):
    def reader(call):
        words = ("animal=cat", "home=house")
        return write_reply(call, [(n, word, 90) for n, _ in queries(call) for word in words])

    with pets.served(reader=reader), pytest.raises(ModelError, match="same answer"):
        label(pets)


def test_the_frames_of_a_clip_are_shared(pets):
    pets.images = write_clip(Path("clips/a.mp4"), [Image.new("RGB", (32, 32))] * 3)
    reader = PixelReader(pets.labels, default={"animal": "fox", "home": "wood"})
    with pets.served(reader=reader) as server:
        label(pets, output="labels.csv")
    assert [[row[name] for name in NAMES] for row in read_rows("labels.csv")] == [["fox", "wood"]]
    assert len(asked(server)) == 1


@pytest.mark.parametrize(
    ("options", "is_apart"), [({}, False), ({"style": "paper"}, True), ({"collage": "2x2"}, True)]
)
def test_a_run_says_if_it_pays_for_each_attribute_apart(pets, caplog, options, is_apart):
    with pets.served():
        label(pets, dry_run=True, **options)
    assert ("paid for apart" in caplog.text) == is_apart


def test_an_evaluation_shares_its_requests(pets):
    rows = [(f"images/{n}.png", name, HOMES[name]) for n, name in enumerate(pets.expected)]
    truth = write_rows("truth.csv", [("image", *NAMES), *rows])
    with pets.served() as server:
        result = manyshot.evaluate(truth, pets.examples, attribute=NAMES, **pets.model)
    assert [one["accuracy"] for one in result.summary["attributes"].values()] == [1, 1]
    assert {times_asked(server, key) for key in pets.keys} == {1}


TASK = JointTask.of(
    {
        "spots": Task(("rust", "mould"), multi_label=True),
        "spots size": Task(("none", "a|b"), allow_unknown=True),
    }
)
NOTHING = Prediction(Status.UNANSWERED, reason="the reply gave none of its labels")


def ok(*labels, sure):
    return Prediction(Status.OK, labels, sure)


@pytest.mark.parametrize(
    ("reply", "spots", "size"),
    [
        (
            "1|spots=mould;rust|80\n1|spots size=a|b|7",
            ok("rust", "mould", sure=0.8),
            ok("a|b", sure=0.07),
        ),
        ("1|Spots Size: None\n1|**spots**|none|80", ok(sure=0.8), ok("none", sure=None)),
        (
            "1|spots=rust;ash|80\n1|spots size=unknown|50",
            NOTHING,
            Prediction(Status.UNKNOWN, (), 0.5),
        ),
        ("1|spots=rust|80\n1|spots size=none|9\n1|spots size=a|b|9", ok("rust", sure=0.8), NOTHING),
    ],
)
def test_a_reply_is_read_attribute_by_attribute(reply, spots, size):
    (answer,) = JointStyle("compact", TASK).read(reply, [None], cut_off=False).values()
    assert [TASK.part_of(name, answer) for name in TASK.parts] == [spots, size]
