import shutil
import time
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from manyshot.core.errors import InputError
from manyshot.core.options import Options
from manyshot.review.server import create_app
from manyshot.review.session import Session
from manyshot.review.starting import start_table
from tests.support import read_rows, write_rows

ORIGIN = "http://127.0.0.1:8765"


class Page(TestClient):
    """Calls the app in this process; nothing listens on the port."""

    def __init__(self, examples=None, table="labels.csv", **options):
        app = create_app(Session(Path(table), examples, Options(**options)), "secret")
        super().__init__(app, base_url=f"{ORIGIN}/secret/")

    def ask(self, action, **arguments):
        return self.post(f"api/{action}", json=arguments).json()

    def work(self, name, **settings):
        status = self.ask("start", work=name, **settings)
        while status["running"]:
            time.sleep(0.02)
            status = self.ask("status")
        return status

    def listed(self, show="open", name=None, order="least_sure", offset=0):
        page = self.ask("page", show=show, name=name, order=order, offset=offset)
        return [card["number"] for card in page["cards"]]


def corrections():
    return {row["image"]: row["label"] for row in read_rows("labels.corrections.csv")}


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("", {}),
        ("/wrong", {}),
        ("/secret", {"host": "elsewhere.invalid:8765"}),
        ("/secret", {"origin": "http://elsewhere.invalid"}),
        ("/secret", {"origin": "http://127.0.0.1:9"}),
        ("/secret", {"origin": "null"}),
    ],
)
def test_other_sites_and_users_are_refused(predicted, path, headers):
    predicted()
    page, body = Page(), {"labels": {0: ["cat"]}}
    assert page.get(f"{ORIGIN}{path}/image/0", headers=headers).status_code == 403
    assert page.post(f"{ORIGIN}{path}/api/decide", json=body, headers=headers).status_code == 403
    assert not Path("labels.corrections.csv").exists()


def test_only_the_runs_own_images_are_served(predicted):
    predicted(tests=3, wrong=0)
    Path("images/1.png").write_text("private words")
    page = Page()
    assert page.get("image/0").headers["content-type"] == "image/png"
    assert "default-src 'self'" in page.get("").headers["content-security-policy"]
    for path in (
        "image/1",
        "image/3",
        "image/-1",
        "images/0.png",
        "labels.csv",
        "%2e%2e/server.py",
    ):
        reply = page.get(path)
        assert (reply.status_code in (400, 404), "private" in reply.text) == (True, False)


@pytest.mark.parametrize("labels", [{99: ["cat"]}, {-1: ["cat"]}, {0: ["a", "b"]}, {0: [" "]}, 7])
def test_a_malformed_decision_saves_nothing(predicted, labels):
    predicted()
    assert "error" in Page().ask("decide", labels=labels)
    assert not Path("labels.corrections.csv").exists()


def test_rows_come_in_pages_by_class_and_confidence(predicted):
    predicted(tests=60, wrong=0)
    page = Page()
    assert page.listed() + page.listed(offset=48) == list(range(60))
    page.ask("decide", labels={58: ["CAT"]})
    assert page.listed(name="dog", order="surest")[:2] == [55, 52]
    assert page.listed(show="reviewed", name="cat") == [58]


def test_corrections_are_human_examples_and_win(predicted, cli):
    pets = predicted()
    before = Path("labels.csv").read_bytes()
    Page("examples").ask("decide", labels={0: ["cat"], 1: [], 12: ["dog"]})
    assert corrections() == {"images/0.png": "cat", "images/1.png": "", "examples/cat/0.png": "dog"}
    assert Path("labels.csv").read_bytes() == before
    with pets.served():
        examples = ("-e", "examples", "-e", "labels.corrections.csv", "-o", "new.csv", "--json")
        assert cli("label", "images", *examples, *pets.flags).json["examples"] == 10


def test_two_reviews_at_once_keep_each_others_decisions(predicted):
    predicted()
    one, other = Page(), Page()
    one.ask("decide", labels={0: ["cat"]})
    other.ask("decide", labels={1: ["dog"]})
    one.ask("undo")
    assert corrections() == {"images/1.png": "dog"}


def test_accepting_a_drawn_row_in_the_grid_is_not_a_check(predicted):
    predicted()
    page = Page()
    page.ask("open_audit", max_error=0.3, per_class=False, draw=6)
    page.ask("decide", labels={number: ["cat"] for number in range(12)})
    assert page.ask("audit_queue")["checked"] == 0


def test_relabelling_keeps_human_rows_other_columns_and_a_copy(predicted, model):
    pets = predicted(wrong=6)
    rows = [row | {"site": "007"} for row in read_rows("labels.csv")]
    rows[0] |= {"source": "human", "label": "cat", "confidence": ""}
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])
    page = Page("examples", model=model)
    page.ask("open_audit", max_error=0.3, per_class=False, draw=6)
    assert page.work("relabel")["changed"] == 5
    after = read_rows("labels.csv")
    assert [row["label"] for row in after] == pets.expected
    assert after[0].items() >= (rows[0] | {"calibrated": "false"}).items()
    assert (after[1]["site"], after[1]["source"]) == ("007", model)
    assert read_rows("labels.before-1.csv") == rows
    assert page.ask("open_audit", max_error=0.3, per_class=False)["void"]


def test_relabelling_does_not_learn_a_label_that_was_given_to_another_picture(predicted, model):
    pets, page = predicted(), Page("examples", model=model)
    page.ask("decide", labels={0: ["cat"], 1: ["dog"]})
    pets.add(pets.images / "0.png", "fox")
    assert page.work("relabel")["examples"] == 10
    assert page.ask("cards", numbers=[0])[0]["labels"] == ["fox"]


def test_a_later_set_of_examples_wins_as_it_does_for_label(predicted, model):
    predicted()
    write_rows("later.csv", [("image", "label"), ("examples/cat/0.png", "dog")])
    assert Page(["examples", "later.csv"], model=model).work("relabel")["examples"] == 9


def test_relabelling_never_replaces_a_table_that_may_be_human(predicted, model):
    predicted()
    page = Page("examples", model=model)
    shutil.copy("truth.csv", "labels.csv")
    assert "may be a person's" in page.work("relabel")["error"]
    assert read_rows("labels.csv") == read_rows("truth.csv")


def test_a_first_set_reaches_a_rare_class_and_is_enough_to_relabel(collection, model):
    pets = collection(classes=("cat", "dog"), shots=0, tests=150)
    pets.add(pets.images / "150.png", "fox")
    expected = [*pets.expected, "fox"]
    page = Page(table=start_table(Path("images"), Path("labels.csv")), model=model)
    assert "no examples yet" in page.work("relabel")["error"]
    numbers = page.work("first_set")["numbers"]
    assert (len(numbers), 150 in numbers) == (48, True)
    page.ask("decide", labels={number: [expected[number]] for number in numbers})
    page.work("relabel")
    assert [row["label"] for row in read_rows("labels.csv")] == expected


def test_mislabelled_examples_and_conflicting_copies_are_listed(predicted, model):
    pets = predicted(shots=12)
    pets.add(pets.examples / "dog" / "stray.png", "fox")
    shutil.copy("examples/cat/0.png", "examples/dog/copy.png")
    page = Page("examples", model=model)
    found = page.work("examples")
    cards = page.ask("cards", numbers=found["numbers"])
    notes = {card["file"]: note for card, note in zip(cards, found["notes"], strict=True)}
    assert notes == {
        "examples/cat/0.png": "Copies disagree (pair 1)",
        "examples/dog/copy.png": "Copies disagree (pair 1)",
        "examples/dog/stray.png": "Looks like fox",
    }


def test_a_finished_audit_cannot_be_undone(predicted):
    predicted()
    page = Page()
    first, second = page.ask("open_audit", max_error=0.99, per_class=False, draw=2)["queue"]
    page.ask("decide", labels={first: ["cat"]}, is_check=True)
    page.ask("undo")
    assert page.ask("audit_queue")["checked"] == 0
    for number in (first, second):
        page.ask("decide", labels={number: ["cat"]}, is_check=True)
    assert page.ask("undo") == []
    assert page.ask("audit_queue")["checked"] == 2


def test_a_check_on_the_page_replaces_a_models(predicted):
    predicted()
    page = Page()
    (number,) = page.ask("open_audit", max_error=0.99, per_class=False, draw=1)["queue"]
    rows = [("image", "label", "source"), (f"images/{number}.png", "cat", "some-model")]
    write_rows("labels.checks.csv", rows)
    page.ask("decide", labels={number: ["cat"]}, is_check=True)
    assert Page().ask("audit_queue")["queue"] == []


def test_a_table_moved_away_from_its_images_is_refused(predicted):
    predicted()
    Path("images").rename("elsewhere")
    with pytest.raises(InputError, match="None of the images"):
        Page()


def test_relabelling_keeps_a_label_edited_in_the_table_and_label_follows_on(pets, cli, model):
    def edit(number):
        rows = read_rows("labels.csv")
        rows[number]["label"] = "fox"
        write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])

    label = ("label", "images", "-e", "examples", "--model", model)
    cli(*label, "--shots", "1")
    edit(0)
    Page("examples", model=model).work("relabel")
    edit(1)
    assert cli(*label, "--shots", "2").code == 0
    rows = read_rows("labels.csv")
    assert [row["label"] for row in rows if row["source"] == "human"] == ["fox", "fox"]
    assert not Path("labels.before-2.csv").exists()
