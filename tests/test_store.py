import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

from manyshot.core.errors import StoreError
from manyshot.core.items import Item, Question, fingerprint
from manyshot.core.options import Options
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.labelers.factory import LabelerFactory
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.store.batch_jobs import BatchJobTable
from manyshot.store.facts import EncoderFolder, ImageTokens, ShownLimits
from manyshot.store.job_records import Job, Ledger, Slot
from manyshot.store.migrations import format_1, format_2


def test_keys_never_change_between_releases():
    assert fingerprint("a", [1, None], {"b": True}).startswith("fcdd5d66d743692b")


@pytest.mark.parametrize(
    ("style", "recipe"), [("compact", "1db28bd60073"), ("paper", "2a3a4e966578")]
)
def test_a_recipe_changes_only_on_purpose_since_it_finds_paid_answers(tmp_path, style, recipe):
    examples = [Example(Item(Image.new("RGB", (8, 8), name)), (name,)) for name in ("red", "blue")]
    options = Options(model="openai:gpt-6-luna", style=style)
    with Store(tmp_path) as store:
        plan = LabelerFactory(store, "job").build(options).plan(Task(("red", "blue")), examples, [])
    assert plan.paid.recipe.startswith(recipe)


def test_a_newer_store_is_refused_untouched(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.sqlite").read_bytes()
    with pytest.raises(StoreError, match="newer manyshot"):
        Store(tmp_path)
    assert (tmp_path / "store.sqlite").read_bytes() == before


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database, " * 20)
    with pytest.raises(StoreError, match="cannot be used"):
        Store(tmp_path)


def test_a_failure_never_replaces_an_answer(tmp_path):
    answer = Prediction(Status.OK, ("a;b", "c"), 0.5)
    with Store(tmp_path) as store:
        answers = Answers(store, "recipe")
        for prediction in (Prediction(Status.REFUSED), answer, Prediction(Status.UNANSWERED)):
            answers.save({"key": prediction})
        assert answers.load(["key", "other"]) == {"key": answer}


def test_runs_that_share_a_store_share_one_cap(tmp_path):
    def spend(_):
        with Store(tmp_path) as store:
            return sum(Ledger(store, "job").commit(1, cap=25) is not None for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(4))) == 25


def write_format_1(folder, *notes):
    with closing(sqlite3.connect(folder / "store.sqlite")) as connection, connection:
        format_1.upgrade(connection)
        connection.execute("PRAGMA user_version = 1")
        rows = [(topic, key, json.dumps(value)) for topic, key, value in notes]
        connection.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)


def test_every_kind_of_note_is_migrated(tmp_path):
    request = {
        "keys": ["q"],
        "questions": [["Why?", ["a", "b"]]],
        "checks": [[0, "known", None, ["cat"]]],
        "ticket": [7, 0.25, 0.5, 1],
    }
    write_format_1(
        tmp_path,
        ("tuned", "job", {"finding": "Fewer.", "changes": {"shots": 2, "collage": "2x2"}}),
        ("shortlists", "job", [[["cat"], ["a"]]]),
        ("rounds:job", "second", ["b"]),
        ("rounds:job", "first", ["a"]),
        ("bursts", "job", []),
        ("tokens", "server", [64.0, 8, 8]),
        (
            "limits",
            "server",
            {"stated": {"max_images": 3}, "server": None, "cuts": True, "time": 1},
        ),
        ("encoder-folders", "hash", "models/mine"),
        ("batch-jobs:recipe", "tag", {"id": "b1", "since": 1, "requests": {"r": request}}),
    )
    with Store(tmp_path) as store:
        record, (batch,) = Job(store, "job").read(), BatchJobTable(store).of("recipe")
        assert ImageTokens.read(store, "server").tokens == 64
        assert ShownLimits.read(store, "server").stated == {"max_images": 3}
        assert EncoderFolder.read(store, "hash").path == "models/mine"
    assert record.tuning.changes == {"shots": 2, "collage": "2x2"}
    assert (record.rounds, record.bursts) == ([["b"], ["a"]], [])
    assert record.shortlists == [(["cat"], ["a"])]
    assert batch.requests["r"].ticket == (7, 0.25, 0.5, 1)
    assert batch.requests["r"].slots == [
        Slot("known", None, True, ("cat",)),
        Slot("q", Question("Why?", ("a", "b"))),
    ]


def test_damaged_notes_stop_no_migration_and_a_lost_batch_job_is_reported(tmp_path):
    write_format_1(tmp_path, ("refitted", "job", 7), ("batch-jobs:recipe", "tag", {"id": "b1"}))
    with Store(tmp_path) as store, pytest.raises(StoreError, match="pays for its requests anew"):
        BatchJobTable(store).of("recipe")


def test_an_interrupted_migration_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_format_1(tmp_path, ("context", "job", ["a"]))
    with monkeypatch.context() as patch:
        patch.setattr(format_2, "_convert", interrupt)
        with pytest.raises(KeyboardInterrupt):
            Store(tmp_path)
    with Store(tmp_path) as store:
        assert Job(store, "job").read().context == ["a"]
