"""Make a release write one small file of every stored format, into a folder named for it.

With that release's `src` first on `PYTHONPATH`:

    MANYSHOT_RELEASE=3e9d757 pytest tests/released/record.py
"""

import base64
import json
import os
import pickle
import shutil
from pathlib import Path

import manyshot
from tests.released import surface
from tests.released.workspace import (
    COMMANDS,
    DRY_RUNS,
    LOCAL,
    OPEN_BATCH,
    make_inputs,
    openai_on_loopback,
    run,
    snapshot_in,
)
from tests.support import read_rows, write_rows

MODELS_FILE = """version = 1

[models.lab]
model = "openai:gpt-6-luna"
price = { in = 0.2, cached = 0.02, out = 0.8 }
max_images = 40
"""
KEPT = (
    "store/store.sqlite", "models.toml", "records.json", "predictor.safetensors", "*.pickle",
    "half.*", "done.*", "report/settings.json", "split/*", "hub/*/*/*/config.json",
)  # fmt: skip


def test_record(tmp_path, monkeypatch, cli, tiny_models):
    target = Path(__file__).resolve().parent / os.environ["MANYSHOT_RELEASE"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYSHOT_STORE", "store")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(tiny_models / "clip", snapshot_in("hub"))
    Path("models.toml").write_text(MODELS_FILE)
    first = {"half-done audit": begin_audits, "predictor": train_a_predictor}
    with openai_on_loopback(make_inputs(), monkeypatch) as server:
        runs = {}
        for name, command in COMMANDS.items():
            first.get(name, lambda _: None)(cli)
            run(cli, command)
        for name, command in COMMANDS.items():  # Again, as the tests will: from the store.
            runs[name] = run(cli, command)
        dry_runs = {name: run(cli, COMMANDS[name], "--dry-run", "--seed", 9) for name in DRY_RUNS}
        recorded = {
            "runs": runs,
            "dry runs": dry_runs,
            "estimators": pickle_estimators(),
            "open batch": leave_a_batch_open(cli, server, monkeypatch),
            "python": surface.python_names(),
            "options": surface.manual_options(),
            "commands": surface.commands(),
        }
    for pattern in KEPT:
        for path in Path().glob(pattern):
            copy = target / "files" / (path.name if path.parts[0] == "hub" else path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    recorded["review"] = surface.review_routes(cli, monkeypatch, "done.csv", "--model", LOCAL)
    for name, value in recorded.items():
        text = json.dumps(value, indent=1).replace(f"{tmp_path}/", "")
        (target / f"{name.replace(' ', '_')}.json").write_text(text + "\n")


def train_a_predictor(cli):
    run(cli, f"collage train records.json -o predictor.safetensors --encoder {LOCAL}")


def begin_audits(cli):
    truth = {row["image"]: row["label"] for row in read_rows("truth.csv")}
    for stem, checked in {"half": 10, "done": 20}.items():
        shutil.copy("local.csv", f"{stem}.csv")
        cli("certify", f"{stem}.csv", "--max-error", 0.5, "--draw", 20)
        drawn = [row["image"] for row in read_rows(f"{stem}.checks.csv")]
        checks = [(image, truth[image] if n < checked else "") for n, image in enumerate(drawn)]
        write_rows(f"{stem}.checks.csv", [("image", "label"), *checks])
    corrections = [("images/0.ppm", "lynx", "ok"), ("images/1.ppm", "", "unknown")]
    rows = [(*row, "human") for row in corrections]
    write_rows("done.corrections.csv", [("image", "label", "status", "source"), *rows])


def pickle_estimators():
    examples, images = sorted(Path("examples").glob("*/*")), sorted(Path("images").iterdir())
    estimators = {
        "local": manyshot.ManyshotClassifier(LOCAL),
        "prompted": manyshot.ManyshotClassifier("openai:gpt-6-luna", shots=2, seed=3),
    }
    predicted = {}
    for name, estimator in estimators.items():
        estimator.fit(examples, [path.parent.name for path in examples])
        predicted[name] = estimator.predict(images).tolist()
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    return predicted


def leave_a_batch_open(cli, server, monkeypatch):
    """Returns what the provider holds of it."""

    def interrupt(*_):
        raise KeyboardInterrupt

    server.polls_to_finish = None
    with monkeypatch.context() as patch:
        patch.setattr("manyshot.providers.openai._Batches.results", interrupt)
        assert run(cli, OPEN_BATCH)["code"] == 4
    ((name, job),) = server.jobs.items()
    files = {
        file.id: [base64.b64encode(file.data).decode(), file.name, file.kind]
        for file in server.files.values()
    }
    return {"id": name, "settings": job.settings, "files": files}
