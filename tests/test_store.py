import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

from manyshot.core.errors import StoreError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.labelers.factory import LabelerFactory
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.store.job_records import Ledger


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
