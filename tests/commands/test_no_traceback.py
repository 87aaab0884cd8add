"""Names that no file system takes, Ctrl-C at the start, and damaged rows in the store."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import manyshot
from manyshot.core.errors import StoreError
from manyshot.core.task import Prediction, Status
from manyshot.store.answers import Answers
from manyshot.store.batch_jobs import BatchJobTable
from tests.support import read_rows, times_asked

LABEL = ("label", "images", "-e", "examples")
LONG = "n" * 300


def damage(statement):
    with closing(sqlite3.connect(Path(os.environ["MANYSHOT_STORE"], "store.sqlite"))) as store:
        assert store.execute(statement).rowcount
        store.commit()


COMMANDS = [
    "label images -e examples MODEL -o NAME.csv",
    "label images -e examples MODEL --dry-run --save-request NAME",
    "eval truth.csv -e examples MODEL -o NAME",
    "study shots truth.csv -e examples MODEL --shots 0,1 --no-local -o NAME",
    "tune -e examples MODEL --no-local -o NAME",
    "collage collect truth.csv MODEL --collage 2x2 -o NAME.json",
    "fit -e examples -o NAME.manyshot",
    "dataset folder examples --shots 1 --test-per-class 1 -o NAME",
    "review images --no-browser -o NAME.csv",
    "export truth.csv -o NAME.csv",
    "export truth.csv -o NAME.json",
    "export truth.csv -o NAME",
    "certify NAME.csv --max-error 0.1",
]


@pytest.mark.parametrize("name", [LONG, f"new/{LONG}", f"{LONG}/x", "d/" * 3000 + "x"], ids=len)
def test_too_long_a_name_is_refused_before_anything_is_paid(pets, cli, name):
    with pets.served() as server:
        for command in COMMANDS:
            ended = cli(
                *command.replace("MODEL", " ".join(pets.flags)).replace("NAME", name).split()
            )
            assert (ended.code, server.calls) == (2, []), command
            assert "too long" in ended.err or "no such file" in ended.err.lower(), command


def test_from_python_too_long_a_name_is_an_input_error(pets):
    with pets.served(), pytest.raises(manyshot.InputError, match="too long"):
        pets.label(output=f"{LONG}.csv")


def test_the_longest_name_can_be_labelled_into_and_exported(pets, cli):
    name = "n" * 251 + ".csv"
    with pets.served():
        assert [cli(*LABEL, "-o", name, *pets.flags).code for _ in range(2)] == [0, 0]
    assert cli("export", name, "-o", "sorted").code == 0
    assert "too long" in cli("certify", name, "--max-error", "0.6", "--draw", "5").err


@pytest.mark.skipif(os.name != "posix", reason="Needs pipes and links")
@pytest.mark.parametrize(("name", "cause"), [("pipe.csv", "a pipe"), ("loop.csv", "links")])
def test_an_output_that_is_no_file_is_refused(pets, cli, name, cause):
    os.mkfifo("pipe.csv")
    Path("loop.csv").symlink_to("loop.csv")
    with pets.served():
        assert cause in cli(*LABEL, "-o", name, *pets.flags).err
    assert cause in cli("export", "truth.csv", "-o", name, "--overwrite").err


INTERRUPTED_IMPORT = """
import runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def plainly():
    signal.raise_signal(signal.SIGINT)

def as_an_extension_module_does():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def in_a_finalizer():
    type("Short", (), {"__del__": lambda self: plainly()})()
    time.sleep(20)

class Finder:
    def find_spec(self, name, *_):
        if "manyshot" in sys.modules and not name.endswith((".cli", "__main__")):
            if wanted in ("any", name):
                sys.meta_path.remove(self)
                globals()[how]()

how, wanted = sys.argv[1:]
sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["--version"]
runpy.run_module("manyshot", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("how", "module"),
    [("plainly", "any"), ("as_an_extension_module_does", "typer"), ("in_a_finalizer", "typer")],
)
def test_ctrl_c_during_the_imports_ends_quietly(how, module):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, how, module]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=15)
    assert (ended.returncode, ended.stdout, ended.stderr) == (128 + signal.SIGINT, "", "")


@pytest.mark.parametrize(
    "change",
    [
        "labels = '[\"ca'",
        "labels = '7'",
        "labels = '[7]'",
        "labels = '\"cat\"'",
        "labels = '[]'",
        "labels = '[\"cow\"]'",
        "labels = CAST(x'ff' AS TEXT)",
        "status = 'fine'",
        "status = 'pending'",
        "confidence = 'high'",
        "confidence = 90",
    ],
)
def test_a_damaged_answer_is_asked_for_again_once_and_alone(pets, cli, change):
    with pets.served() as server:
        cli(*LABEL, *pets.flags)
        damage(f"UPDATE answers SET {change} WHERE item = (SELECT min(item) FROM answers)")
        again, last = cli(*LABEL, "--scores", *pets.flags), cli(*LABEL, *pets.flags)
    assert (again.code, "damaged answer" in again.err, "damaged" in last.err) == (0, True, False)
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected
    assert sorted(times_asked(server, key) for key in pets.keys) == [1] * 11 + [2]


def test_a_class_whose_name_is_not_utf_8_is_no_damage(store):
    answers, answer = Answers(store, "recipe"), Prediction(Status.OK, ("caf\udce9",))
    answers.save({"key": answer})
    answers.save_reply(["key"], "caf\udce9", "finished", None, None)
    assert (answers.load(["key"]), len(answers.replies())) == ({"key": answer}, 1)


@pytest.mark.parametrize(
    "change", ["items = '{'", "text = '7'", "usage = '{\"other\": 1}'", "usage = '[1]'"]
)
def test_a_damaged_reply_is_left_out(store, change):
    answers = Answers(store, "recipe")
    for text in ("first", "second"):
        answers.save_reply(["key"], text, "finished", None, 1.0)
    with store.writing() as connection:
        connection.execute(f"UPDATE replies SET {change} WHERE rowid = 1")
    assert [reply.text for reply in answers.replies()] == ["second"]


@pytest.mark.parametrize("value", ["'{\"a'", "'{\"a\": 1}'", "'[\"a\"]'", "'-1'", "x'ff'"])
def test_a_damaged_record_is_worked_out_again(pets, cli, value):
    with pets.served() as server:
        cli(*LABEL, *pets.flags)
        damage(f"UPDATE jobs SET record = {value}")
        damage(f"UPDATE facts SET value = {value}")
        pets.add(pets.images / "12.png", "cat")
        finished = cli(*LABEL, *pets.flags)
    assert (finished.code, finished.err.count("damaged record")) == (0, 1)
    assert {times_asked(server, key) for key in pets.keys} == {1}


def test_a_damaged_record_of_a_batch_job_stops_once_before_paying_again(store):
    with store.writing() as connection:
        connection.execute("INSERT INTO batch_jobs VALUES ('tag', 'recipe', NULL, '{}')")
    with pytest.raises(StoreError, match="pays for its requests anew"):
        BatchJobTable(store).of("recipe")
    assert BatchJobTable(store).of("recipe") == []


@pytest.mark.parametrize(
    "vector",
    [
        "x'00'",
        "'text'",
        "substr(vector, 1, length(vector) / 2)",
        "zeroblob(length(vector))",
        "CAST(substr(vector, 2, 1) || substr(vector, 1, 1) || substr(vector, 3) AS BLOB)",
    ],
)
def test_a_damaged_feature_is_computed_again(pets, cli, tiny_models, vector):
    command = (*LABEL, "--model", f"local:{tiny_models / 'resnet'}")
    cli(*command)
    before = [row["label"] for row in read_rows("labels.csv")]
    damage(f"UPDATE features SET vector = {vector} WHERE rowid IN (1, 15)")
    again, last = cli(*command), cli(*command)
    assert (again.code, "damaged feature" in again.err, "damaged" in last.err) == (0, True, False)
    assert [row["label"] for row in read_rows("labels.csv")] == before
