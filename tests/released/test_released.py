"""What a release stored opens whole and is not paid for again, and what it offered still works."""

import base64
import json
import math
import pickle
import shlex
import shutil
import sqlite3
from pathlib import Path

import pytest
from upath import UPath

import manyshot
from tests.loopback.batches import File, Job
from tests.released import surface
from tests.released.workspace import (
    BUDGETED,
    COMMANDS,
    DRY_RUNS,
    LOCAL,
    OPEN_BATCH,
    make_inputs,
    openai_on_loopback,
    run,
    snapshot_in,
)
from tests.support import read_rows

RELEASE = Path(__file__).parent / "3e9d757"
# These may change from run to run, or be reworded.
LOOSE = ("seconds", "notes", "finding", "table")
NEW_COLUMNS = ("predicted", "content_hash")
LOCAL_COMMANDS = [name for name in COMMANDS if name.startswith("local")]


def recorded(name):
    return json.loads((RELEASE / f"{name}.json").read_text("utf-8"))


def assert_keeps(now, then, where="it"):
    """Every key that was there is still there, with the same value."""
    if isinstance(then, dict):
        assert now.keys() >= then.keys(), where
        for key in then.keys() - LOOSE:
            assert_keeps(now[key], then[key], f"{where}[{key!r}]")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{place}]")
    else:
        assert now == (pytest.approx(then, abs=2e-4) if isinstance(then, float) else then), where


def types_of(summary):
    return {key: type(value) for key, value in summary.items()}


def cells(table):
    """Numbers as numbers, since their last digit may differ between processors."""
    rows = [line.split(",") for line in (table or "").splitlines()]
    rows = [[c for n, c in zip(rows[0], row, strict=False) if n not in NEW_COLUMNS] for row in rows]
    return [[float(cell) if cell[:2] == "0." else cell for cell in row] for row in rows]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A user's folder as the release left it. The encoder has no weights, so it cannot be run."""
    shutil.copytree(RELEASE / "files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYSHOT_STORE", "store")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (snapshot := snapshot_in("hub")).mkdir(parents=True)
    shutil.move("config.json", snapshot)
    for name in ("model.safetensors", "preprocessor_config.json", "tokenizer_config.json"):
        (snapshot / name).touch()
    shutil.copy("half.csv", "local.csv")
    UPath("memory://released/labels.csv").unlink(missing_ok=True)
    with openai_on_loopback(make_inputs(), monkeypatch) as server:
        yield server


@pytest.mark.parametrize("name", LOCAL_COMMANDS)
def test_a_local_job_uses_the_stored_vectors_and_keeps_its_keys(name, server, cli):
    """The method has improved, so confidences and the odd label differ."""
    then, now = recorded("runs")[name], run(cli, COMMANDS[name])
    assert now["code"] == then["code"]
    assert types_of(now["summary"]).items() >= types_of(then["summary"]).items()
    rows = list(zip(cells(now["table"]), cells(then["table"]), strict=True))
    assert all(one[0] == other[0] and len(one) == len(other) for one, other in rows)
    assert sum(one[1] != other[1] for one, other in rows) <= len(rows) / 10


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in LOCAL_COMMANDS])
def test_a_released_job_gives_the_same_result_and_pays_nothing(name, server, cli):
    then = recorded("runs")[name]
    now = run(cli, COMMANDS[name])
    assert not server.calls
    assert now["code"] == then["code"]
    assert_keeps(now["summary"], then["summary"])
    assert_keeps(cells(now["table"]), cells(then["table"]))


@pytest.mark.parametrize("name", DRY_RUNS)
def test_a_dry_run_keeps_its_keys(name, server, cli):
    now = run(cli, COMMANDS[name], "--dry-run", "--seed", 9)["summary"]
    then = recorded("dry_runs")[name]["summary"]
    assert types_of(now).items() >= types_of(then).items()


def test_the_ledger_still_counts_against_the_budget(server, cli):
    used = recorded("runs")["prompted"]["summary"]["budget_used_usd"]
    finished = run(cli, BUDGETED, "--seed", 1, "--budget", used, "--overwrite")
    assert (finished["code"], server.calls) == (4, [])
    assert finished["summary"]["budget_used_usd"] == used > 0


def test_an_open_batch_job_is_collected_and_not_submitted_again(server, cli):
    job = recorded("open_batch")
    for name, (data, *kind) in job["files"].items():
        server.every_file[name] = File(name, base64.b64decode(data), *kind, 0, math.inf)
    lines = server.file(job["settings"]["input_file_id"]).data
    requests = server.read_requests(lines, "/v1/responses")
    headers = {"authorization": f"Bearer {server.key}"}
    server.jobs[job["id"]] = Job(job["id"], requests, headers, 0, job["settings"])
    server.ids = iter(range(1000, 2000))
    assert run(cli, OPEN_BATCH)["code"] == 0
    assert [row["label"] for row in read_rows("labels.csv")] == [
        row["label"] for row in read_rows("truth.csv")
    ]
    assert (len(server.calls), server.uploads, server.files) == (len(requests), 0, {})


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("half-done audit", "half.*"),
        ("finished audit", "done.*"),
        ("collage records", "records.json"),
        ("dataset", "split/*"),
    ],
)
def test_stored_files_come_out_as_they_went_in(name, files, server, cli):
    run(cli, COMMANDS[name])
    for path in sorted((RELEASE / "files").glob(files)):
        now = path.relative_to(RELEASE / "files").read_text("utf-8")
        assert cells(now) == cells(path.read_text("utf-8")), path.name


def test_collage_records_still_train_a_predictor(server, cli):
    summary = run(cli, f"collage train records.json -o again --encoder {LOCAL}")["summary"]
    collages = json.loads(Path("records.json").read_text())["collages"]
    assert summary["training_collages"] + summary["validation_collages"] == len(collages)


def test_a_report_keeps_its_settings(server, cli):
    then = json.loads(Path("report/settings.json").read_text())
    assert run(cli, COMMANDS["evaluated"])["code"] == 0
    now = json.loads(Path("report/settings.json").read_text())
    del then["manyshot"]
    assert {*then.pop("files")} <= {*now["files"]}
    assert_keeps(now, then)


@pytest.mark.parametrize("name", ["local", "prompted"])
def test_a_pickled_estimator_predicts_as_it_did(name, server):
    estimator, images = pickle.loads(Path(f"{name}.pickle").read_bytes()), Path("images").iterdir()
    assert estimator.predict(sorted(images)).tolist() == recorded("estimators")[name]
    assert not server.calls


def test_python_names_and_their_parameters_are_kept():
    assert_keeps(surface.python_names(), recorded("python"))


def test_every_option_is_still_a_keyword(server):
    unset = dict.fromkeys(recorded("options")) | {"model": LOCAL}
    result = manyshot.label("images", "examples", progress=False, **unset)
    assert list(result.table.columns)[:6] == cells(recorded("runs")["local"]["table"])[0]


def test_commands_flags_and_their_defaults_are_kept():
    now, then = surface.commands(), recorded("commands")
    assert {name: now[name] | flags for name, flags in then.items()} == {n: now[n] for n in then}


def test_the_review_pages_routes_answer_as_they_did(server, cli, monkeypatch):
    now = surface.review_routes(cli, monkeypatch, "done.csv", "--model", LOCAL)
    assert_keeps(now, recorded("review"))


@pytest.mark.parametrize("name", ["local", "prompted"])
def test_a_pickled_estimator_is_upgraded_by_predicting_and_pickling_again(name, server):
    estimator, images = pickle.loads(Path(f"{name}.pickle").read_bytes()), Path("images").iterdir()
    estimator.predict(images := sorted(images))
    shutil.rmtree("examples")
    upgraded = pickle.loads(pickle.dumps(estimator))
    assert upgraded.predict(images).tolist() == recorded("estimators")[name]


@pytest.mark.parametrize("name", ["local", "prompted"])
def test_one_that_lost_its_examples_says_so_and_never_goes_by_names(name, server):
    shutil.rmtree("examples")
    estimator = pickle.loads(Path(f"{name}.pickle").read_bytes())
    with sqlite3.connect("store/store.sqlite") as store:
        store.execute("DELETE FROM features WHERE item = ?", [estimator._examples[0].item.key])
    with pytest.raises(manyshot.InputError, match="needs its examples once more"):
        estimator.predict(sorted(Path("images").iterdir()))


@pytest.mark.parametrize("name", ["local", "multi-label", "unknown", "checked"])
def test_a_labeler_saved_in_version_1_gives_the_labels_that_it_gave(name, server, cli):
    """Raising `PREPROCESSING_VERSION` fails here, until such files get the old features."""
    file = RELEASE.with_name("labeler-1") / f"{name}.manyshot"
    now = cells(run(cli, f"label images --model {shlex.quote(str(file))} -o now.csv")["table"])
    assert_keeps(now, cells(file.with_suffix(".csv").read_text("utf-8")))


def test_version_1_of_the_record_beside_a_table_still_corrects_its_counts(server, cli):
    for file in RELEASE.with_name("labeler-1").glob("checked.*"):
        shutil.copy(file, ".")
    summary = cli("count", "checked.csv", "--json").json
    total = sum(count["estimate"] for count in summary["counts"].values())
    assert (summary["method"], total) == ("confusions", pytest.approx(summary["labelled"], abs=0.2))
