"""Make a release write a small store and its pickles, into a folder named for it.

In a checkout of that release, with this file and `workspace.py` copied into it:

    MANYSHOT_RELEASE=e4df528 pytest tests/released/record.py
"""

import base64
import json
import os
import pickle
import shutil
from pathlib import Path

import manyshot
from manyshot.providers.openai import OpenAI
from manyshot.providers.provider import Fault, RequestFailed
from tests.loopback import pixel_key, queries
from tests.released.workspace import (
    HALF_A_TEAM,
    LOCAL,
    OPEN_BATCH,
    PAID_JOBS,
    make_inputs,
    openai_on_loopback,
    run,
    snapshot_in,
)

MODELS_FILE = """version = 1

[models.lab]
model = "openai:gpt-6-luna"
price = { in = 0.2, cached = 0.02, out = 0.8 }
max_images = 40
"""
KEPT = ("store/store.sqlite", "models.toml", "*.pickle", "hub/*/*/*/config.json")


def test_record(tmp_path, monkeypatch, cli, tiny_models):
    target = Path(__file__).resolve().parent / os.environ["MANYSHOT_RELEASE"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYSHOT_STORE", "store")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(tiny_models / "clip", snapshot_in("hub"))
    Path("models.toml").write_text(MODELS_FILE)
    with openai_on_loopback(make_inputs(), monkeypatch) as server:
        runs = {}
        for name, command in PAID_JOBS.items():
            with monkeypatch.context() as patch:
                if name == "limited":
                    patch.setattr(server, "max_images", 20)
                runs[name] = run(cli, command)
            assert runs[name]["code"] == 0, name
        results = {
            "paid": {name: one["labels"] for name, one in runs.items()},
            "spent": runs["prompted"]["summary"]["budget_used_usd"],
            "pickles": pickle_labelers(),
            "asked by the team": stop_a_team_halfway(cli, server, monkeypatch),
        }
        batch = leave_a_batch_open(cli, server, monkeypatch)
    for path in (path for pattern in KEPT for path in Path().glob(pattern)):
        copy = target / "files" / (path.name if path.parts[0] == "hub" else path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for name, value in {"results": results, "open_batch": batch}.items():
        (target / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def pickle_labelers():
    examples, images = sorted(Path("examples").glob("*/*")), sorted(Path("images").iterdir())
    pickled = {
        "local": manyshot.ManyshotClassifier(LOCAL),
        "prompted": manyshot.ManyshotClassifier("openai:gpt-6-luna", shots=2, seed=3),
    }
    predicted = {
        name: estimator.fit(examples, [path.parent.name for path in examples]).predict(images)
        for name, estimator in pickled.items()
    }
    pickled["fitted"] = manyshot.fit("examples", model=LOCAL, progress=False)
    predicted["fitted"] = pickled["fitted"].label(images, progress=False).table.label
    for name, labeler in pickled.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(labeler))
    return {name: " ".join(labels) for name, labels in predicted.items()}


def stop_a_team_halfway(cli, server, monkeypatch):
    """After the held-out images and one round. Returns the images that were asked about."""
    before, send = len(server.calls), OpenAI.send
    images = {pixel_key(path) for path in Path("images").iterdir()}

    def asked():
        return images & {pic.key for call in server.calls[before:] for _, pic in queries(call)}

    def send_one_round(provider, request):
        if asked():
            raise RequestFailed(Fault.FATAL, "The account is empty.")
        return send(provider, request)

    with monkeypatch.context() as patch:
        patch.setattr(OpenAI, "send", send_one_round)
        summary = run(cli, HALF_A_TEAM, "--overwrite")["summary"]
    assert 0 < summary["escalated"] < len(images), str(summary)
    return " ".join(sorted(key[:12] for key in asked()))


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
