"""What programs can depend on: names, signatures, commands, flags and the review page's routes."""

import inspect
import re
from pathlib import Path

import typer.main
from starlette.testclient import TestClient

import manyshot
from manyshot.cli.commands import app
from manyshot.review.server import create_app

# In an order in which each can be answered.
REVIEW_CALLS = [
    ("overview", {"show": "all"}),
    ("page", {"show": "open", "name": None, "surest_first": False, "offset": 0}),
    ("cards", {"numbers": [0]}),
    ("decide", {"labels": {"5": ["dog"]}, "is_check": False}),
    ("clear", {"number": 5}),
    ("undo", {}),
    ("undo", {}),
    ("open_audit", {"max_error": 0.5, "per_class": False, "draw": None}),
    ("audit_queue", {}),
    ("status", {}),
    ("start", {"work": "first_set"}),
]


def python_names():
    """Each public name's parameters with their defaults, or an error's bases."""
    classifier = manyshot.ManyshotClassifier
    found = {name: getattr(manyshot, name) for name in manyshot.__all__}
    found |= {
        f"ManyshotClassifier.{m}": getattr(classifier, m)
        for m in ("fit", "predict", "predict_proba")
    }
    return {name: _described(value) for name, value in found.items()}


def commands(command=None, path="manyshot"):
    """For each command, its arguments and every spelling of its flags, with their defaults."""
    command = command or typer.main.get_command(app)
    found = {
        path: {
            spelling: repr(parameter.default).replace("WindowsPath", "PosixPath")
            for parameter in command.params
            for spelling in (*parameter.opts, *parameter.secondary_opts)
        }
    }
    for name, below in getattr(command, "commands", {}).items():
        found |= commands(below, f"{path} {name}")
    return found


def review_routes(cli, monkeypatch, *arguments):
    """What each route answers."""
    sessions = []
    monkeypatch.setattr("manyshot.review.server.serve", lambda one, *_: sessions.append(one))
    cli("review", *arguments)
    page = TestClient(create_app(sessions[0], "secret"), base_url="http://127.0.0.1:1/secret/")
    found = {f"/{path}": page.get(path).status_code for path in ("", "image/0", "image/0?large")}
    for action, given in REVIEW_CALLS:
        reply = page.post(f"api/{action}", json=given)
        assert reply.status_code == 200, reply.text
        found[f"/api/{action}"] = reply.json()
    found["/api/start"] = {"work": found["/api/start"]["work"]}  # The rest depends on its thread.
    while (status := page.post("api/status", json={}).json())["running"]:
        pass
    return found | {"first set": sorted(status["numbers"])}


def manual_options():
    text = (Path(manyshot.__file__).parents[2] / "docs/options.md").read_text("utf-8")
    flags = set(re.findall(r"^\| `--([a-z-]+)", text, re.MULTILINE)) - {
        "json",
        "examples",
        "output",
    }
    return sorted(flag.replace("-", "_") for flag in flags)


def _described(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return {base.__name__: "base" for base in value.__mro__}
    return {
        name: f"{p.kind.name}, " + ("required" if p.default is p.empty else repr(p.default))
        + (f", place {place}" if p.kind is p.POSITIONAL_OR_KEYWORD else "")
        for place, (name, p) in enumerate(inspect.signature(value).parameters.items())
    }  # fmt: skip
