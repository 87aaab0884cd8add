"""What each release stored opens whole, and is not paid for again."""

import base64
import json
import math
import pickle
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from upath import UPath

import manyshot
from manyshot.store import Store
from manyshot.store.features import Features
from manyshot.store.packing import short_hash
from tests.loopback import pixel_key, queries
from tests.loopback.batches import File, Job
from tests.released.workspace import (
    BUDGETED,
    HALF_A_TEAM,
    LOCAL,
    LOCAL_JOB,
    OPEN_BATCH,
    PAID_JOBS,
    make_inputs,
    openai_on_loopback,
    run,
    snapshot_in,
)
from tests.support import read_rows

HERE = Path(__file__).parent
FIRST, SECOND = "3e9d757", "e4df528"


def recorded(release, name="results"):
    return json.loads((HERE / release / f"{name}.json").read_text("utf-8"))


def each(part):
    return [(release, name) for release in (FIRST, SECOND) for name in recorded(release)[part]]


def of(*releases):
    return pytest.mark.parametrize("release", releases)


def labels_in(table):
    return " ".join(row["label"] for row in read_rows(table))


def images():
    return sorted(Path("images").iterdir())


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def predicted_by(labeler):
    if isinstance(labeler, manyshot.FittedLabeler):
        return " ".join(labeler.label(images(), progress=False).table.label)
    return " ".join(labeler.predict(images()))


@pytest.fixture
def server(release, tmp_path, monkeypatch):
    """A user's folder as the release left it. The encoder has no weights, so it cannot be run."""
    shutil.copytree(HERE / release / "files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYSHOT_STORE", "store")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (snapshot := snapshot_in("hub")).mkdir(parents=True)
    shutil.move("config.json", snapshot)
    for name in ("model.safetensors", "preprocessor_config.json", "tokenizer_config.json"):
        (snapshot / name).touch()
    UPath("memory://released/labels.csv").unlink(missing_ok=True)
    with openai_on_loopback(make_inputs(), monkeypatch) as server:
        yield server


@pytest.fixture
def open_batch(release, server):
    """The provider as the release left it."""
    job = recorded(release, "open_batch")
    for name, (data, *kind) in job["files"].items():
        server.every_file[name] = File(name, base64.b64decode(data), *kind, 0, math.inf)
    lines = server.file(job["settings"]["input_file_id"]).data
    requests = server.read_requests(lines, "/v1/responses")
    headers = {"authorization": f"Bearer {server.key}"}
    server.jobs[job["id"]] = Job(job["id"], requests, headers, 0, job["settings"])
    server.ids = iter(range(1000, 2000))
    return server.jobs[job["id"]]


@pytest.fixture
def collected(open_batch, server, cli):
    """The open batch job is out of the way, which would stop other runs on its images."""
    assert run(cli, OPEN_BATCH)["code"] == 0
    server.calls.clear()


def contents():
    with closing(sqlite3.connect("store/store.sqlite")) as store:
        tables = ("answers", "replies", "ledger")
        return [store.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


@of(FIRST, SECOND)
def test_migrating_keeps_every_feature_answer_reply_and_payment(server):
    before = contents()
    with closing(sqlite3.connect("store/store.sqlite")) as old:
        features = old.execute("SELECT encoder, item, vector FROM features").fetchall()
    with Store("store") as store:
        for encoder, key, vector in features:
            assert Features(store, encoder).load([key])[key].tobytes() == vector
    assert all([*before, features])
    assert contents() == before


@of(FIRST, SECOND)
def test_a_local_job_runs_on_the_stored_features(server, cli):
    assert run(cli, LOCAL_JOB)["summary"]["labelled"] == 36


@pytest.mark.parametrize(("release", "name"), each("paid"))
def test_a_paid_job_gives_the_same_labels_and_pays_nothing(release, name, server, cli, caplog):
    now = run(cli, PAID_JOBS[name])
    assert (now["code"], server.calls) == (0, [])
    assert now["labels"] == recorded(release)["paid"][name]
    assert "damaged" not in caplog.text


@of(FIRST, SECOND)
def test_the_ledger_still_counts_against_the_budget(release, collected, server, cli):
    used = recorded(release)["spent"]
    finished = run(cli, BUDGETED, "--seed", 1, "--budget", used, "--overwrite")
    assert (finished["code"], server.calls) == (4, [])
    assert finished["summary"]["budget_used_usd"] == used > 0


@of(SECOND)
def test_a_half_finished_team_pays_only_for_the_rest(release, collected, server, cli):
    assert run(cli, HALF_A_TEAM)["summary"]["escalated"] == 36
    ours = {pixel_key(path)[:12] for path in images()}
    then = {*recorded(release)["asked by the team"].split()}
    now = ours & {pic.key[:12] for call in server.calls for _, pic in queries(call)}
    assert then
    assert now
    assert now == ours - then


@of(FIRST, SECOND)
@pytest.mark.parametrize("is_reworded", [False, True])
def test_an_open_batch_job_is_collected_and_not_submitted_again(
    is_reworded, open_batch, server, cli, monkeypatch
):
    if is_reworded:
        monkeypatch.setattr("manyshot.labelers.prompted.styles.template._READING_VERSION", -1)
    for _ in range(2):
        assert run(cli, OPEN_BATCH)["code"] == 0
        assert labels_in("labels.csv") == labels_in("truth.csv")
    assert (len(server.calls), server.uploads, server.files) == (len(open_batch.requests), 0, {})


@of(FIRST, SECOND)
@pytest.mark.parametrize(
    "command",
    [
        f"{OPEN_BATCH} --instruction 'Mind the ears.'",
        f"{OPEN_BATCH} --classes cat,dog,fox,owl",
        OPEN_BATCH.replace("gpt-6-luna", "gpt-6-sol"),
    ],
    ids=["instruction", "classes", "model"],
)
def test_an_open_batch_job_is_not_taken_for_another_question(command, open_batch, server, cli):
    finished = cli(*shlex.split(command))
    assert (finished.code > 0, open_batch.id in finished.err) == (True, True)
    assert (len(server.jobs), server.uploads) == (1, 0)
    assert run(cli, OPEN_BATCH, "--overwrite")["code"] == 0
    assert len(server.calls) == len(open_batch.requests)


@pytest.mark.parametrize(("release", "name"), each("pickles"))
def test_a_pickle_predicts_as_it_did_and_again_without_its_examples(release, name, server):
    labeler = unpickled(name)
    assert predicted_by(labeler) == recorded(release)["pickles"][name]
    shutil.rmtree("examples")
    assert predicted_by(pickle.loads(pickle.dumps(labeler))) == recorded(release)["pickles"][name]
    assert not server.calls


@of(FIRST)
@pytest.mark.parametrize("name", ["local", "prompted"])
def test_a_pickle_with_no_fit_that_lost_its_examples_says_so(name, server):
    shutil.rmtree("examples")
    estimator = unpickled(name)
    with Store("store") as store, store.writing() as connection:
        lost = short_hash(estimator._examples[0].item.key)
        connection.execute("DELETE FROM features WHERE item = ?", [lost])
    with pytest.raises(manyshot.InputError, match="needs its examples once more"):
        predicted_by(estimator)


@of(FIRST)
def test_audits_go_on_from_where_they_were(server, cli):
    half, done = (run(cli, f"certify {name}.csv")["summary"] for name in ("half", "done"))
    assert (half["drawn"], half["checked"]) == (20, 10)
    assert (done["wrong"], done["certified"]) == (3, 31)


@of(FIRST)
def test_collage_records_and_their_predictor_still_work(collected, cli):
    summary = run(cli, f"collage train records.json -o again --encoder {LOCAL}")["summary"]
    collages = json.loads(Path("records.json").read_text())["collages"]
    assert summary["training_collages"] + summary["validation_collages"] == len(collages)
    arranging = f"--arrange lcp --predictor predictor.safetensors --encoder {LOCAL}"
    assert run(cli, f"{PAID_JOBS['collages']} {arranging}")["summary"]["labelled"] == 36


@of(FIRST)
def test_a_split_and_a_report_are_still_known_for_ours(server, cli):
    before = {path: read_rows(path) for path in Path("split").glob("*.csv")}
    assert run(cli, "dataset folder examples -o split --shots 2 --test-per-class 1")["code"] == 0
    assert {path: read_rows(path) for path in before} == before
    assert run(cli, f"eval truth.csv -e examples --model {LOCAL} -o report")["code"] == 0


@of(FIRST)
@pytest.mark.parametrize("name", ["local", "multi-label", "unknown", "checked"])
def test_a_labeler_saved_in_version_1_gives_the_labels_that_it_gave(name, server, cli):
    """Raising `PREPROCESSING_VERSION` fails here, until such files get the old features."""
    file = HERE / "labeler-1" / f"{name}.manyshot"
    assert cli("label", "images", "--model", file, "-o", "now.csv").code == 0
    for now, then in zip(read_rows("now.csv"), read_rows(file.with_suffix(".csv")), strict=True):
        assert (now["label"], now["status"]) == (then["label"], then["status"])
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=2e-3)


@of(FIRST)
def test_version_1_of_the_record_beside_a_table_still_corrects_its_counts(server, cli):
    for file in (HERE / "labeler-1").glob("checked.*"):
        shutil.copy(file, ".")
    summary = cli("count", "checked.csv", "--json").json
    total = sum(count["estimate"] for count in summary["counts"].values())
    assert (summary["method"], total) == ("confusions", pytest.approx(summary["labelled"], abs=0.2))
